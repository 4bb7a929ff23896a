// Requests to the server, and their failures in words that say what to do.

const LONGEST_ARGUMENT = 2000;
export const session = { key: "" };

// `isOfServer` tells a failure that any request would meet from one of this request alone.
export class Failure extends Error {
  constructor(message, { isOfServer = true, needsKey = false } = {}) {
    super(message);
    Object.assign(this, { isOfServer, needsKey });
  }
}

const notAnswering = () =>
  new Failure("The server is not answering. Check that bert-zoo serve is running. This page keeps trying.");

function failureOf(response, reply) {
  if (response.status === 401) {
    return new Failure(session.key ? "That is not the key." : "This server needs its key.", { needsKey: true });
  }
  if (response.status === 503 && reply?.error) return new Failure(`${reply.error} This page keeps trying.`);
  if (reply?.error) return new Failure(reply.error, { isOfServer: false });
  if (response.ok || response.status >= 500) return notAnswering();
  return new Failure(`A proxy refused the request, with status ${response.status}.`, { isOfServer: false });
}

export async function send(path, body, signal) {
  if (/[^!-~]/.test(session.key)) {
    const message = "A key has only ASCII characters and no spaces. Remove any quotes around it.";
    throw new Failure(message, { needsKey: true });
  }
  const headers = session.key ? { Authorization: `Bearer ${session.key}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal }).catch(() => null);
  const reply = await response?.json().catch(() => null); // a proxy's error is not JSON
  if (!response) throw notAnswering();
  if (!response.ok || !reply) throw failureOf(response, reply);
  return { reply, isTruncated: response.headers.get("X-Truncated-Rows") > 0 };
}

export function curlCommand(path, body) {
  const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
  const key = session.key ? ' -H "Authorization: Bearer $API_KEY"' : "";
  // The system limits an argument's length, and not that of a here-document. JSON is one line.
  const data = body.length > LONGEST_ARGUMENT ? `@- <<'JSON'\n${body}\nJSON` : quoted(body);
  return `curl ${quoted(new URL(path, location.href).href)}${key} -d ${data}`;
}
