// Switches between the views, and dispatches the keys.
let currentView = "label";

const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
const isControl = (element) => element.matches("button, summary");
const focusWorkspace = () => $("#workspace").focus({ preventScroll: true });

// Setting equal text would make a screen reader repeat it.
function setText(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

function showView(view, { reload = true } = {}) {
  currentView = view;
  $("#answer").value = "";
  if (view === "grid") groups = null;
  if (reload && view === "grid") loadGrid();
  if (reload && view === "review") loadReview();
  if (view === "questions" && snapshot.questions.length) $("#questions").value = snapshot.questions.join("\n");
  render();
  if (view === "questions") $("#questions").focus();
  else focusWorkspace();
}

// Returns a title and a text for a view that has no image to show.
function describeEmptyView() {
  const { suggestions, counts } = snapshot;
  if (currentView === "review") {
    if (!review) return ["Checking the labels…", ""];
    const checked = `${review.checked_count?.toLocaleString()} of ${formatCount(counts.labels, "label")}`;
    return ["No label to review", review.error ?? `${checked} were compared with predictions from the others.`];
  }
  if (currentView === "grid") {
    if (!groups) return ["Loading…", ""];
    const cause = suggestions.model ? suggestions.error : "Train a model to get some.";
    return ["No suggestions to confirm", cause || "Images appear here as their suggestions are computed."];
  }
  if (snapshot.items.length || pendingActions.length) return ["Loading…", ""];
  return ["No image is left to label", "Train on the labels, review them, or add a question."];
}

function describeCounts({ images, labels, labeled_images: labeled, skipped, unreadable }) {
  const parts = [`${labeled.toLocaleString()} of ${formatCount(images, "image")} labeled`];
  if (labels !== labeled) parts.push(formatCount(labels, "label"));
  if (skipped) parts.push(`${skipped.toLocaleString()} skipped`);
  if (unreadable) parts.push(`${unreadable.toLocaleString()} unreadable`);
  return parts.join(" · ");
}

function describeEncoding({ encoded_count: encodedCount, pending_count: pendingCount, error }) {
  if (error) return `Images come in random order, because encoding failed. ${error}`;
  if (!encodedCount) return "Random order until the first images are encoded.";
  return `Uncertain and diverse first, of ${formatCount(encodedCount, "encoded image")}${pendingCount ? " so far" : ""}.`;
}

function render() {
  if (!snapshot) return;
  if (!snapshot.questions.length && currentView !== "questions") return showView("questions");
  const item = getCurrentItem();
  const hasGrid = currentView === "grid" && Boolean(groups?.length);
  const isEmpty = !item && !hasGrid && currentView !== "questions";
  $("#questions-view").hidden = currentView !== "questions";
  $("#item-view").hidden = !item;
  $("#grid-view").hidden = !hasGrid;
  $("#empty-view").hidden = !isEmpty;
  if (item) renderItem(item);
  if (hasGrid) renderGrid();
  if (isEmpty) describeEmptyView().forEach((text, index) => setText(["#empty-title", "#empty-text"][index], text));
  $("#unskip").hidden = currentView !== "label" || !snapshot.counts.skipped;
  for (const button of document.querySelectorAll("nav button")) button.ariaPressed = button.dataset.view === currentView;
  for (const button of document.querySelectorAll(".undo")) button.disabled = !undoStack.length;
  setText("#counts", describeCounts(snapshot.counts));
  setStatus("#encoding", describeEncoding(snapshot.encoding), Boolean(snapshot.encoding.error));
  renderModel();
}

// Returns whether the key was a command.
function handleKey(event) {
  const shortcut = event.altKey && !event.ctrlKey && $(`[data-shortcut="${event.code}"]`);
  if (shortcut) shortcut.click();
  else if (currentView === "questions") return handleQuestionsKey(event);
  else if ((event.ctrlKey || event.metaKey) && event.key === "z" && !$("#answer").value) undoAction();
  else if (event.ctrlKey || event.metaKey || event.altKey) return false;
  else if (getCurrentItem()) return handleItemKey(event);
  else if (!$("#grid-view").hidden) return handleGridKey(event);
  else if (event.key === "ArrowLeft") undoAction();
  else return false;
  return true;
}

function handleQuestionsKey(event) {
  const isSubmit = event.key === "Enter" && !event.shiftKey && event.target === $("#questions");
  if (isSubmit) $("#questions-view").requestSubmit();
  return isSubmit;
}

addEventListener("keydown", (event) => {
  if (!snapshot || event.isComposing) return;
  // A held key would label or skip images that nobody has seen.
  const isHeld = event.repeat && (event.key === "Enter" || (!$("#item-view").hidden && !$("#answer").value));
  if (isHeld || handleKey(event)) event.preventDefault();
});

$("#questions-view").onsubmit = async (event) => {
  event.preventDefault();
  const questions = $("#questions").value.split("\n").filter((line) => line.trim());
  const { error } = await sendJson("PUT", "/api/questions", { questions });
  setStatus("#questions-error", error ?? "", true);
  if (!error && !(await pollQueue())) showView("label");
};

$("#unskip").onclick = async () => {
  await sendJson("DELETE", "/api/skipped");
  focusWorkspace();
  resumeSync();
};

for (const button of document.querySelectorAll("nav button")) button.onclick = () => snapshot && showView(button.dataset.view);
for (const button of document.querySelectorAll(".undo")) button.onclick = undoAction;
setInterval(() => currentView === "grid" && !groups?.length && loadGrid(), POLL_MILLISECONDS);
runSyncLoop();
