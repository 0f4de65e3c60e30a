const $ = (selector) => document.querySelector(selector);
const REQUEST_TIMEOUT_SECONDS = 60;

// Text is inserted only as text nodes, so that no question or answer can inject markup.
function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function setStatus(selector, text, isError = false) {
  Object.assign($(selector), { textContent: text, className: isError ? "wrong" : "quiet" });
}

// Resolves to the response's JSON, and never rejects. A failure has an `error`, and `isTransient`
// if the same request may succeed later. The other options are those of fetch.
async function fetchJson(path, { signal, timeoutSeconds = REQUEST_TIMEOUT_SECONDS, ...options } = {}) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), 1000 * timeoutSeconds);
  try {
    const signals = signal ? [signal, timeout.signal] : [timeout.signal];
    const response = await fetch(path, { ...options, signal: AbortSignal.any(signals) });
    const body = await response.json();
    return response.ok ? body : { ...body, status: response.status, isTransient: response.status >= 500 };
  } catch {
    const error = timeout.signal.aborted
      ? `The server did not respond within ${timeoutSeconds} seconds. Try again.`
      : "The server did not respond. Check that vqaflow is still running, then try again.";
    return { error, isTransient: true };
  } finally {
    clearTimeout(timer);
  }
}
