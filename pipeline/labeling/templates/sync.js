// Sends actions to the server in order, and polls the queue between them. The page advances at
// once, but reports "Saved" only after the server has written the action to disk.
//
// An action has a `request` (the body of POST /api/actions), the `items` that it finishes, a
// `description`, the `view` in which it was made, and the `undoRequest` that reverts it.
const POLL_MILLISECONDS = 1000;
const FAST_POLL_MILLISECONDS = 250;
const tab = (sessionStorage.tab ??= crypto.randomUUID());
const pendingActions = [];
const undoStack = [];
let snapshot = null; // the latest response of POST /api/queue
let isConnected = true;
let resumeSync = () => {};

function sendJson(method, path, body) {
  return fetchJson(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

// Returns the request that gives each item `answer`, and the one that restores its stored row.
function makeLabelRequests(items, answer) {
  const makeChange = (item, previous, next) => (
    { image: item.image, question: item.question, ...next, expected_answer: previous.answer }
  );
  const makeLabel = (item) => ({ answer, suggestion: item.suggestion });
  return {
    request: { changes: items.map((item) => makeChange(item, item.stored, makeLabel(item))) },
    undoRequest: { changes: items.map((item) => makeChange(item, makeLabel(item), item.stored)) },
  };
}

function submitAction(action) {
  if (action.undoRequest) undoStack.push(action);
  pendingActions.push(action);
  setStatus("#saved", "Saving…");
  resumeSync();
}

function undoAction() {
  const action = isConnected && undoStack.pop();
  if (!action) return;
  submitAction({ request: action.undoRequest, items: [], description: `undo of ${action.description}`, view: action.view });
  restoreItems(action);
  showView(action.view, { reload: false });
}

// Resolves to an error if the action must be sent again, which is safe even if it was written.
async function sendAction(action) {
  const response = await sendJson("POST", "/api/actions", action.request);
  if (response.isTransient) return response.error;
  pendingActions.shift();
  if (response.error) {
    if (undoStack.includes(action)) undoStack.splice(undoStack.indexOf(action), 1);
    restoreItems(action);
    setStatus("#saved", `Not saved: ${action.description}.`, true);
    showNotice(`Not saved: ${action.description}. ${response.error}`);
  } else if (response.conflicts.length) {
    setStatus("#saved", "Not all saved.", true);
    showNotice(`Another tab or program changed ${response.conflicts.join(", ")} first, and its label was kept.`);
  } else if (!pendingActions.length) {
    setStatus("#saved", `Saved: ${action.description}.`);
  }
  if (action.view === "grid") loadGrid();
}

async function pollQueue() {
  const response = await sendJson("POST", "/api/queue", { tab });
  if (response.error) return response.error;
  snapshot = response;
  updateQueue(response.items);
}

function showNotice(text) {
  Object.assign($("#notice"), { hidden: false, textContent: text });
}

async function runSyncLoop() {
  for (;;) {
    const isSending = pendingActions.length > 0;
    const error = await (isSending ? sendAction(pendingActions[0]) : pollQueue());
    isConnected = !error;
    $("#connection").hidden = isConnected;
    if (error) {
      const unsaved = pendingActions.length ? ` ${pendingActions.length} change(s) will be saved once it responds.` : "";
      setText("#connection", error + unsaved);
    }
    render();
    if (error || !(isSending || pendingActions.length)) {
      await new Promise((resolve) => {
        resumeSync = resolve;
        setTimeout(resolve, isAwaitingSuggestion() ? FAST_POLL_MILLISECONDS : POLL_MILLISECONDS);
      });
    }
  }
}

addEventListener("beforeunload", (event) => {
  if (pendingActions.length) event.preventDefault();
});
