// The parts of an answer. Texts and labels reach the page only as text nodes, and so are never read as markup.

const MOST_BARS = 20;
const LONGEST_QUOTE = 200;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const verdict = (text) => element("p", { className: "verdict" }, text);
export const caution = (text) => element("p", { className: "caution" }, text);

export function shortened(text) {
  const characters = Array.from(text);
  return characters.length > LONGEST_QUOTE ? `${characters.slice(0, LONGEST_QUOTE).join("")}…` : text;
}

// The isolates keep a right-to-left text from reordering the sentence around it.
export const quoted = (text) => `“\u2068${shortened(text)}\u2069”`;
export const listed = (items) => new Intl.ListFormat("en").format(items);

export function percent(probability) {
  if (probability > 0.99) return "over 99%";
  return probability < 0.01 ? "under 1%" : `${Math.round(100 * probability)}%`;
}

export function bars(entries) {
  const items = entries.slice(0, MOST_BARS).map(({ label, score }) => {
    const bar = element("span", { className: "bar" });
    bar.style.width = `${100 * score}%`;
    const value = element("data", { value: score }, score.toFixed(3));
    const track = element("span", { className: "track" }, bar);
    return element("li", {}, element("span", { dir: "auto" }, shortened(label)), value, track);
  });
  const hidden = entries.length - items.length;
  const rest = hidden ? [element("p", {}, `And ${hidden} more.`)] : [];
  return [element("ol", { className: "bars" }, ...items), ...rest];
}

export function hitList(hits) {
  const items = hits.map(({ source, start, end, text, score }) => {
    const origin = `${quoted(source)}, characters ${start} to ${end}, score ${score.toFixed(2)}`;
    return element("li", {}, element("small", {}, origin), element("p", { dir: "auto" }, text));
  });
  return element("ol", { className: "hits" }, ...items);
}

// A text in which `wrap` makes an element of each span.
function annotated(text, spans, wrap) {
  const characters = Array.from(text); // the offsets count code points
  const shown = element("p", { className: "text", dir: "auto" });
  let position = 0;
  for (const span of spans) {
    const [before, inside] = [characters.slice(position, span.start), characters.slice(span.start, span.end)];
    shown.append(before.join(""), wrap(inside.join(""), span));
    position = span.end;
  }
  shown.append(characters.slice(position).join(""));
  return shown;
}

export function marked(text, spans) {
  const kinds = [...new Set(spans.map(({ kind }) => kind))];
  return annotated(text, spans, (words, { kind, score }) => {
    const mark = element("mark", {}, words, element("small", {}, `${kind} ${score.toFixed(2)}`));
    mark.style.setProperty("--hue", 50 + 137 * kinds.indexOf(kind));
    return mark;
  });
}

function shaded(text, words) {
  const heaviest = words.reduce((most, { weight }) => Math.max(most, Math.abs(weight)), 1e-9);
  return annotated(text, words, (word, { weight }) => {
    const className = weight < 0 ? "word against" : "word";
    const span = element("span", { className, title: weight.toPrecision(2) }, word);
    span.style.setProperty("--share", Math.abs(weight) / heaviest);
    return span;
  });
}

export function explanation({ words, pair_words }, { text, text_pair }) {
  if (!words) return [];
  return [
    element("h2", {}, "Why"),
    shaded(text, words),
    ...(pair_words ? [shaded(text_pair, pair_words)] : []),
    element("small", {}, "Blue words raise the score. Orange, underlined ones lower it."),
  ];
}
