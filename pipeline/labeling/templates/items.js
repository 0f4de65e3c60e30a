// The views "label" and "review", which show one item at a time: one question about one image.
const itemsByView = { label: [], review: [] };
const imageElements = new Map(); // preloaded, by image name
const PRELOADED_ITEMS = 12;
let review = null; // the latest response of GET /api/review

const getItemKey = (item) => JSON.stringify([item.image, item.question]);
const getCurrentItem = () => itemsByView[currentView]?.[0];
const getImageUrl = (name, size) => `/image?${new URLSearchParams({ name, size })}`;
const isLoaded = (image) => image.complete && image.naturalWidth > 0;

// Adopts the server's items, without those whose action is still pending.
function updateQueue(serverItems) {
  const [current] = itemsByView.label;
  const restored = itemsByView.label.filter((item) => item.isRestored && snapshot.questions.includes(item.question));
  const omittedKeys = new Set([...restored, ...pendingActions.flatMap((action) => action.items)].map(getItemKey));
  // A visible suggestion never changes, so that a key accepts what the user has seen.
  const keepVisible = (item) => (current?.suggestion && getItemKey(item) === getItemKey(current) ? current : item);
  itemsByView.label = [...restored, ...serverItems.filter((item) => !omittedKeys.has(getItemKey(item))).map(keepVisible)];
}

function restoreItems({ view, items }) {
  if (!itemsByView[view]) return;
  const keys = new Set(items.map(getItemKey));
  const others = itemsByView[view].filter((item) => !keys.has(getItemKey(item)));
  itemsByView[view] = [...items.map((item) => ({ ...item, isRestored: true })), ...others];
}

async function loadReview() {
  review = null;
  itemsByView.review = [];
  review = await fetchJson("/api/review");
  itemsByView.review = review.items ?? [];
  render();
}

function isAwaitingSuggestion() {
  const item = getCurrentItem();
  return item && !item.suggestion && !item.is_scored && !item.model && snapshot.suggestions.model && !snapshot.suggestions.error;
}

// Labels the current item. With "" it skips the item, or in a review keeps its label.
function finishItem(text) {
  const item = getCurrentItem();
  if (!item || !isConnected || (text && !isLoaded(getImageElement(item.image)))) return;
  const answer = text ? findKnownSpelling(item, text) : item.answer;
  const isUnchanged = answer === item.answer;
  const action = isUnchanged ? { request: {}, undoRequest: {} } : makeLabelRequests([item], answer);
  if (isUnchanged || currentView === "review") {
    const dismissal = { image: item.image, question: item.question, answer };
    action.request.dismissal = { ...dismissal, is_dismissed: true };
    action.undoRequest.dismissal = { ...dismissal, is_dismissed: false };
  }
  const description = answer ? `“${answer}” for ${item.image}` : `skip of ${item.image}`;
  submitAction({ ...action, items: [item], description, view: currentView });
  itemsByView[currentView].shift();
  $("#notice").hidden = true;
  clearAnswer();
}

function getImageElement(name) {
  if (!imageElements.has(name)) {
    const image = createElement("img", { src: getImageUrl(name, "large"), alt: `The image to label, ${name}` });
    image.onerror = () => imageElements.delete(name); // the server drops an unreadable one from the queue
    image.decode().catch(() => {}); // in advance, so that showing it takes one frame
    imageElements.set(name, image);
  }
  return imageElements.get(name);
}

function preloadImages() {
  const upcoming = itemsByView[currentView].slice(0, PRELOADED_ITEMS);
  const names = new Set([...upcoming, ...(undoStack.at(-1)?.items.slice(0, 1) ?? [])].map((item) => item.image));
  for (const name of imageElements.keys()) {
    if (!names.has(name)) imageElements.delete(name);
  }
  names.forEach(getImageElement);
}

function describeSuggestion(item) {
  const { model, is_loading: isLoading, error } = snapshot.suggestions;
  if (currentView === "review") {
    return item.is_scored
      ? "This label is scored, so answer again without a hint."
      : `Labeled “${item.answer}”. The other labels suggest “${item.suggestion}”.`;
  }
  if (item.is_scored) return "Drawn at random to score your model, so it has no suggestion.";
  if (item.suggestion) return `Suggested by ${item.model}` + (item.probability ? ` (${Math.round(100 * item.probability)}%)` : "");
  if (error) return `No suggestion, because ${model} is unavailable. ${error}`;
  if (!model) return "No suggestion until you train, because zero-shot is turned off.";
  if (item.model) return `No suggestion from ${item.model}.`;
  return isLoading ? `Loading ${model} for suggestions. You can start without them.` : "Computing a suggestion…";
}

function renderItem(item) {
  const image = getImageElement(item.image);
  if ($("#stage").firstChild !== image) $("#stage").replaceChildren(image);
  preloadImages();
  const isReview = currentView === "review";
  setText("#image-name", item.image + (isReview ? ` · ${itemsByView.review.length} to review` : ""));
  setText("#question", item.question);
  $("#accept").hidden = !item.suggestion;
  setText("#suggestion", item.suggestion && findKnownSpelling(item, item.suggestion));
  setText("#suggestion-note", describeSuggestion(item));
  setText("#skip-text", isReview ? "Keep label" : "Skip");
  renderOptions(item);
}

function handleItemKey(event) {
  const isTyping = event.target === $("#answer") && $("#answer").value !== "";
  if (event.key === "ArrowLeft" && !isTyping) undoAction();
  else if (event.key === "ArrowRight" && !isTyping) finishItem("");
  else return handleAnswerKey(event);
  return true;
}

$("#accept").onclick = () => finishItem(getCurrentItem().suggestion);
$("#skip").onclick = () => finishItem("");
