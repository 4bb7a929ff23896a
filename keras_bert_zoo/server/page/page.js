// The page's state: the menu of models, what was typed, the answer, and whether the server is there.

import { caution, element } from "./answers.js";
import { Failure, curlCommand, send, session } from "./client.js";
import { formsFor, sampleFor } from "./forms.js";

const byId = (id) => document.getElementById(id);
const POLL_MILLISECONDS = 2000;
const TRUNCATED = "The text is longer than the model reads, so it was cut, and a part had no say in this answer.";

const drafts = new Map(); // what was typed, by its field's name, for any model with such a field
let menu = [];
let listing = ""; // the models that the menu was made of
let question = new AbortController();
let poll = new AbortController();

const chosen = () => menu[byId("model").selectedIndex];

function tell(message, hasFailed = false) {
  Object.assign(byId("status"), { textContent: message, className: hasFailed ? "failed" : "" });
}

function clearAnswer() {
  question.abort();
  question = new AbortController();
  byId("result").replaceChildren();
  byId("request").hidden = true;
  tell("");
}

// Shows what keeps the server from answering, if anything does.
function notify(failure) {
  const message = failure?.message ?? "";
  if (byId("notice").textContent !== message) byId("notice").textContent = message; // or it is read out again
  byId("notice").hidden = !failure;
  if (failure?.needsKey && byId("login").hidden) {
    byId("login").hidden = false;
    byId("key").focus();
  }
  if (!failure) byId("login").hidden = true;
}

function showFields() {
  clearAnswer();
  const { model, form } = chosen();
  const fields = Object.entries(form.fields).map(([name, caption]) => {
    const rows = name === "question" || name === "query" ? 1 : 3;
    const value = drafts.get(name) ?? sampleFor(model, name);
    return element("label", {}, caption, element("textarea", { name, rows, required: true, dir: "auto", value }));
  });
  byId("fields").replaceChildren(...fields);
  byId("explaining").hidden = !form.explains;
}

function showMenu(models) {
  const before = chosen()?.caption;
  menu = models.flatMap((model) =>
    formsFor(model).map(([form, kind]) => ({ model, form, caption: `${model.name} (${kind})` })),
  );
  const options = menu.map(({ caption }) => element("option", { selected: caption === before }, caption));
  byId("model").replaceChildren(...options);
  byId("form").hidden = false;
  if (chosen().caption !== before) showFields();
  if (!before) byId("model").focus();
}

// Keeps the menu and the notice current. While the server wants a key, it waits for one.
async function follow() {
  poll.abort();
  const { signal } = (poll = new AbortController());
  while (!signal.aborted) {
    try {
      const { reply } = await send("models", undefined, signal);
      notify();
      if (listing !== (listing = JSON.stringify(reply))) showMenu(reply);
    } catch (failure) {
      if (signal.aborted) return;
      notify(failure);
      if (failure.needsKey) return;
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

function showAnswer([headline, ...details], isTruncated) {
  const result = byId("result");
  result.replaceChildren(headline, ...(isTruncated ? [caution(TRUNCATED)] : []), ...details);
  result.className = "";
  const mark = result.querySelector("mark");
  mark?.parentNode.scrollTo(0, mark.offsetTop - mark.parentNode.clientHeight / 2);
  headline.scrollIntoView({ block: "nearest" });
}

async function ask(event) {
  event.preventDefault();
  clearAnswer();
  const [{ model, form }, { signal }] = [chosen(), question];
  const areas = Array.from(byId("fields").querySelectorAll("textarea"));
  const values = Object.fromEntries(areas.map((area) => [area.name, area.value]));
  const blank = areas.find((area) => !area.value.trim());
  if (blank) return tell(`Fill in “${form.fields[blank.name]}”.`, true);
  try {
    const [path, content] = form.request(model, values, byId("explain").checked);
    const [body, began] = [JSON.stringify(content), performance.now()];
    tell("Asking…");
    const { reply, isTruncated } = await send(path, body, signal);
    tell(`Answered in ${Math.round(performance.now() - began)} ms.`);
    byId("curl").textContent = curlCommand(path, body);
    byId("request").hidden = false;
    showAnswer(form.show(reply, values, model), isTruncated);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Failure && error.isOfServer)) return tell(error.message, true);
    tell("");
    notify(error);
    byId("notice").scrollIntoView({ block: "nearest" });
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  session.key = byId("key").value.trim();
  follow();
});
byId("model").addEventListener("change", showFields);
byId("fields").addEventListener("input", ({ target }) => {
  drafts.set(target.name, target.value);
  byId("result").className = "outdated";
  if (!target.value.trim()) clearAnswer();
});
byId("form").addEventListener("submit", ask);
byId("form").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("form").requestSubmit();
});
follow();
