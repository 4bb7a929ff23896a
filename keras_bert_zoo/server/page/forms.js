// For each kind of model: its fields with their captions, its request, and how it shows the reply.
// What `show` returns begins with the verdict.

import { bars, element, explanation, hitList, listed, marked, percent, quoted, verdict } from "./answers.js";

const SHOWN_DIMENSIONS = 8;
const SAMPLES = {
  text_pair: "The second text goes here.",
  labels: "travel\nfood\nmoney",
  query: "How long do I boil an egg?",
  passages: "The night train leaves from platform four.\nEggs keep for a month.\nSimmer an egg for seven minutes.",
};

const lines = (text) => text.split("\n").filter((line) => line.trim());
const hub = (model, inputs, parameters) => [`models/${model.name}`, { inputs, parameters }];
const withProbability = ({ label, score }) => `${quoted(label)}, with a probability of ${percent(score)}`;
const mostLikely = (what, ranked) => [verdict(`The ${what} is ${withProbability(ranked[0])}.`), ...bars(ranked)];

function labelsOrScore(ranked, model) {
  const [best] = ranked;
  if (model.task === "regression") return [verdict(`The score is ${best.score.toFixed(3)}.`)];
  if (best.labels) {
    const names = `${best.labels.length > 1 ? "The labels are" : "The label is"} ${listed(best.labels.map(quoted))}.`;
    return [verdict(best.labels.length ? names : "No label is likely enough."), ...bars(ranked)];
  }
  if (best.off_topic > model.off_topic_threshold) {
    const guess = `If the model must choose, it is ${quoted(best.label)}.`;
    return [verdict("This text is off topic: it is unlike those that the model was trained on."), element("p", {}, guess)];
  }
  return mostLikely("label", ranked);
}

const sentences = (fields, inputsOf) => ({
  fields,
  explains: true,
  request: (model, values, explain) => hub(model, inputsOf(values), explain ? { explain } : undefined),
  show: ([ranked], values, model) => [...labelsOrScore(ranked, model), ...explanation(ranked[0], values)],
});

const FORMS = {
  text: sentences({ text: "Text" }, ({ text }) => text),
  pair: sentences({ text: "Text", text_pair: "Second text" }, (values) => values),
  "zero-shot": {
    fields: { text: "Text", labels: "Labels, one on each line" },
    request: (model, { text, labels }) => hub(model, text, { candidate_labels: lines(labels) }),
    show: (ranked) => mostLikely("most likely label", ranked),
  },
  passages: {
    fields: { query: "Query", passages: "Passages, one on each line" },
    request: (model, { query, passages }) => ["v1/rerank", { model: model.name, query, documents: lines(passages) }],
    show: ({ results }, { passages }) => {
      const texts = lines(passages);
      const ranked = results.map(({ index, relevance_score }) => ({ label: texts[index], score: relevance_score }));
      return [verdict(`The best passage is ${quoted(ranked[0].label)}`), ...bars(ranked)];
    },
  },
  index: {
    fields: { query: "Query" },
    request: (model, { query }) => ["v1/search", { query }],
    show: ({ hits }) => [verdict(`The best passage is in ${quoted(hits[0].source)}.`), hitList(hits)],
  },
  vector: {
    fields: { text: "Text" },
    request: (model, { text }) => hub(model, text),
    show: (vector) => {
      const first = vector.slice(0, SHOWN_DIMENSIONS).map((value) => value.toFixed(4));
      return [verdict(`The embedding has ${vector.length} dimensions.`), element("pre", {}, `[${first.join(", ")}, …]`)];
    },
  },
  "token-classification": {
    fields: { text: "Text" },
    request: (model, { text }) => hub(model, text),
    show: (entities, { text }) => {
      if (!entities.length) return [verdict("The model finds no entity.")];
      const byKind = Object.entries(Object.groupBy(entities, (entity) => entity.entity_group));
      const counts = listed(byKind.map(([kind, { length }]) => `${length} ${kind}`));
      const total = entities.length > 1 ? `${entities.length} entities` : "1 entity";
      const spans = entities.map((entity) => ({ ...entity, kind: entity.entity_group }));
      return [verdict(`The model finds ${total}: ${counts}.`), marked(text, spans)];
    },
  },
  "question-answering": {
    fields: { question: "Question", context: "Context" },
    request: (model, values) => hub(model, values),
    show: (span, { context }) => {
      if (!span.answer) return [verdict("The model finds no answer in the context.")];
      const answer = withProbability({ label: span.answer, score: span.score });
      return [verdict(`The answer is ${answer}.`), marked(context, [{ ...span, kind: "answer" }])];
    },
  },
  "multiple-choice": {
    fields: { context: "Context", choices: "Choices, one on each line" },
    request: (model, { context, choices }) => hub(model, { context, choices: lines(choices) }),
    show: (ranked) => mostLikely("best choice", ranked),
  },
  "fill-mask": {
    fields: { text: "Text, with [MASK] for each gap" },
    request: (model, { text }) => hub(model, text),
    show: (reply) => {
      if (!reply.length) return [verdict("The model finds no gap. Write [MASK] in place of a word.")];
      const masks = (Array.isArray(reply[0]) ? reply : [reply]).map((fillings) =>
        fillings.map(({ token_str, score }) => ({ label: token_str, score })),
      );
      if (masks.length === 1) return mostLikely("most likely word", masks[0]);
      return [
        verdict(`The most likely words are ${listed(masks.map(([best]) => quoted(best.label)))}.`),
        ...masks.flatMap((ranked, index) => [element("h2", {}, `Gap ${index + 1}`), ...bars(ranked)]),
      ];
    },
  },
  own: {
    fields: { instance: "Inputs, as JSON" },
    request: (model, { instance }) => [`v1/models/${model.name}:predict`, { instances: [JSON.parse(instance)] }],
    show: ({ predictions }) => [verdict("The outputs:"), element("pre", {}, JSON.stringify(predictions[0], null, 2))],
  },
};

// The forms that suit a model, the likeliest first, each with its caption in the menu.
export function formsFor({ task, settings, takes_labels, searches }) {
  if (!task) return [[FORMS.own, "your own model"]];
  if (searches) return [[FORMS.index, "search the index"], [FORMS.vector, task]];
  if (task === "embedding") return [[FORMS.passages, "search"], [FORMS.vector, task]];
  if (task in FORMS) return [[FORMS[task], task]];
  const [single, pair] = [[FORMS.text, task], [FORMS.pair, `${task} of a pair`]];
  const reranker = task === "regression" ? [[FORMS.passages, "reranker"]] : [];
  const zeroShot = takes_labels ? [[FORMS["zero-shot"], "with your labels"]] : [];
  if (settings.pairs) return [...reranker, ...zeroShot, pair];
  if (takes_labels || Object.keys(settings.columns).length) return [single, ...zeroShot];
  // A model that was trained elsewhere does not say whether it takes pairs. Most such regressions rerank.
  return [...reranker, single, pair];
}

export function sampleFor({ sample }, name) {
  const made = { instance: JSON.stringify(sample), choices: sample.choices?.join("\n") };
  return made[name] ?? sample[name] ?? SAMPLES[name] ?? "";
}
