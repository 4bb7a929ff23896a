// Texts and labels reach the page only as text nodes, and so are never read as markup.

const byId = (id) => document.getElementById(id);
const MOST_BARS = 20;
let menu = [];
let pending = new AbortController();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// What an answer looks like.

function bars(entries) {
  const scores = entries.map(({ score }) => score);
  const [least, most] = [Math.min(0, ...scores), Math.max(1, ...scores)];
  const items = entries.slice(0, MOST_BARS).map(({ label, score }) => {
    const bar = element("span", { className: "bar" });
    bar.style.width = `${(100 * (score - least)) / (most - least)}%`;
    const value = element("data", { value: score }, score.toFixed(3));
    const track = element("span", { className: "track" }, bar);
    return element("li", {}, element("span", { dir: "auto" }, label), value, track);
  });
  const hidden = entries.length - items.length;
  const rest = hidden ? [element("p", {}, `And ${hidden} more.`)] : [];
  return [element("ol", { className: "bars" }, ...items), ...rest];
}

function marked(text, spans) {
  const characters = Array.from(text); // the offsets count code points
  const kinds = [...new Set(spans.map(({ kind }) => kind))];
  const shown = element("p", { className: "text", dir: "auto" });
  let position = 0;
  for (const { start, end, kind, score } of spans) {
    const caption = element("small", {}, `${kind} ${score.toFixed(2)}`);
    const mark = element("mark", {}, characters.slice(start, end).join(""), caption);
    mark.style.setProperty("--hue", 50 + 137 * kinds.indexOf(kind));
    shown.append(characters.slice(position, start).join(""), mark);
    position = end;
  }
  shown.append(characters.slice(position).join(""));
  return shown;
}

function shaded(text, words) {
  const characters = Array.from(text);
  const heaviest = Math.max(1e-9, ...words.map(({ weight }) => Math.abs(weight)));
  const shown = element("p", { className: "text", dir: "auto" });
  let position = 0;
  for (const { start, end, weight } of words) {
    const className = weight < 0 ? "word against" : "word";
    const word = element("span", { className, title: weight.toPrecision(2) }, characters.slice(start, end).join(""));
    word.style.setProperty("--share", Math.abs(weight) / heaviest);
    shown.append(characters.slice(position, start).join(""), word);
    position = end;
  }
  shown.append(characters.slice(position).join(""));
  return shown;
}

function aboutText({ off_topic, words, pair_words }, { text, text_pair }) {
  const parts = [];
  if (off_topic !== undefined) {
    const verdict = off_topic > 0.95 ? " This text is unlike those that the model was trained on." : "";
    parts.push(note(`Off topic: ${off_topic.toFixed(2)}.${verdict}`));
  }
  if (words) {
    parts.push(element("h2", {}, "Why"), shaded(text, words));
    if (pair_words) parts.push(shaded(text_pair, pair_words));
    parts.push(element("small", {}, "Blue words raise the score. Orange, underlined ones lower it."));
  }
  return parts;
}

const note = (text) => element("p", {}, text);
const lines = (text) => text.split("\n").filter((line) => line.trim());

// For each kind of model: its fields with their captions, its request, and how it shows the reply.

const hub = (model, inputs, parameters) => [`models/${model.name}`, { inputs, parameters }];

const FORMS = {
  labels: {
    fields: (model) => (model.settings.pairs ? { text: "Text", text_pair: "Second text" } : { text: "Text" }),
    explains: true,
    request: (model, values) =>
      hub(model, model.settings.pairs ? values : values.text, byId("explain").checked ? { explain: true } : undefined),
    show: ([labels], values, model) => [
      ...bars(model.task === "regression" ? [{ ...labels[0], label: "Score" }] : labels),
      ...aboutText(labels[0], values),
    ],
  },
  "zero-shot": {
    fields: () => ({ text: "Text", labels: "Labels, one on each line" }),
    request: (model, { text, labels }) => hub(model, text, { candidate_labels: lines(labels) }),
    show: bars,
  },
  passages: {
    fields: () => ({ query: "Query", passages: "Passages, one on each line" }),
    request: (model, { query, passages }) => ["v1/rerank", { model: model.name, query, documents: lines(passages) }],
    show: ({ results }, { passages }) =>
      bars(results.map((result) => ({ label: lines(passages)[result.index], score: result.relevance_score }))),
  },
  "token-classification": {
    fields: () => ({ text: "Text" }),
    request: (model, { text }) => hub(model, text),
    show: (entities, { text }) => [
      marked(text, entities.map((entity) => ({ ...entity, kind: entity.entity_group }))),
      ...(entities.length ? [] : [note("The model finds no entity.")]),
    ],
  },
  "question-answering": {
    fields: () => ({ question: "Question", context: "Context" }),
    request: hub,
    show: (answer, { context }) => [
      answer.answer ? marked(context, [{ ...answer, kind: "answer" }]) : note("The model finds no answer."),
    ],
  },
  "multiple-choice": {
    fields: () => ({ context: "Context", choices: "Choices, one on each line" }),
    request: (model, { context, choices }) => hub(model, { context, choices: lines(choices) }),
    show: bars,
  },
  "fill-mask": {
    fields: () => ({ text: "Text, with [MASK] for each gap" }),
    request: (model, { text }) => hub(model, text),
    show: (reply) => {
      if (!reply.length) return [note("The text has no [MASK].")];
      const masks = Array.isArray(reply[0]) ? reply : [reply];
      return masks.flatMap((fillings, index) => [
        element("h2", {}, `Mask ${index + 1}`),
        ...bars(fillings.map(({ token_str, score }) => ({ label: token_str, score }))),
      ]);
    },
  },
  own: {
    fields: () => ({ instance: "Inputs, as JSON" }),
    request: (model, { instance }) => [`v1/models/${model.name}:predict`, { instances: [JSON.parse(instance)] }],
    show: ({ predictions }) => [element("pre", {}, JSON.stringify(predictions[0], null, 2))],
  },
};

// The entries of the menu for one model. A regression from elsewhere does not say if it reranks.
function entriesFor(model) {
  const entry = (form, kind = model.task) => ({ model, form, caption: kind ? `${model.name} (${kind})` : model.name });
  if (!model.task) return [entry(FORMS.own)];
  if (model.task === "embedding") return [entry(FORMS.passages)];
  if (model.takes_labels) return [entry(FORMS.labels), entry(FORMS["zero-shot"], "with your labels")];
  if (model.task !== "regression") return [entry(FORMS[model.task] ?? FORMS.labels)];
  const both = [entry(FORMS.labels), entry(FORMS.passages, "reranker")];
  return model.settings.pairs ? both.reverse() : both;
}

function sampleFor(model, name) {
  const { sample } = model;
  const made = { instance: JSON.stringify(sample), choices: sample.choices?.join("\n") };
  return made[name] ?? sample[name] ?? "";
}

// The page itself.

function tell(message, hasFailed = false) {
  Object.assign(byId("status"), { textContent: message, className: hasFailed ? "failed" : "" });
}

async function send(path, body, signal) {
  const key = byId("key").value.trim();
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}

function curlLine(path, body) {
  const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
  const key = byId("key").value ? ' -H "Authorization: Bearer $API_KEY"' : "";
  return `curl ${quoted(new URL(path, location.href).href)}${key} -d ${quoted(body)}`;
}

function clear() {
  pending.abort();
  pending = new AbortController();
  byId("result").replaceChildren();
  byId("request").hidden = true;
  tell("");
}

function showFields() {
  clear();
  const { model, form } = menu[byId("model").selectedIndex];
  const fields = Object.entries(form.fields(model)).map(([name, caption]) => {
    const rows = name === "question" || name === "query" ? 1 : 3;
    const area = element("textarea", { name, rows, required: true, dir: "auto", value: sampleFor(model, name) });
    return element("label", {}, caption, area);
  });
  byId("fields").replaceChildren(...fields);
  byId("explaining").hidden = !form.explains;
}

async function ask(event) {
  event.preventDefault();
  clear();
  const { model, form } = menu[byId("model").selectedIndex];
  const areas = byId("fields").querySelectorAll("textarea");
  const values = Object.fromEntries(Array.from(areas, (area) => [area.name, area.value]));
  try {
    const [path, content] = form.request(model, values);
    const body = JSON.stringify(content);
    tell("Asking…");
    const began = performance.now();
    const reply = await send(path, body, pending.signal);
    tell(`Answered in ${Math.round(performance.now() - began)} ms.`);
    byId("result").replaceChildren(...form.show(reply, values, model));
    byId("curl").textContent = curlLine(path, body);
    byId("request").hidden = false;
  } catch (error) {
    if (error.name !== "AbortError") tell(error.message, true);
  }
}

async function start(event) {
  event?.preventDefault();
  try {
    menu = (await send("models")).flatMap(entriesFor);
  } catch (error) {
    const needsKey = error.status === 401;
    byId("login").hidden = !needsKey;
    if (needsKey) byId("key").focus();
    if (error.status === 503) setTimeout(start, 1000);
    return tell(needsKey ? (event ? "That is not the key." : "") : error.message, error.status !== 503);
  }
  byId("model").replaceChildren(...menu.map(({ caption }) => element("option", {}, caption)));
  byId("login").hidden = true;
  byId("form").hidden = false;
  showFields();
  byId("model").focus();
}

byId("login").addEventListener("submit", start);
byId("model").addEventListener("change", showFields);
byId("form").addEventListener("submit", ask);
byId("form").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("form").requestSubmit();
});
start();
