// The answer field and the list of options. A letter always types, so no word triggers a command.
const MAX_OPTIONS = 9;
let renderedOptions = "";

const collapseSpaces = (text) => text.trim().split(/\s+/).join(" ");
const foldCase = (text) => collapseSpaces(text).normalize().toLowerCase();

// Returns the pairs of an answer and its label count, in order of first use.
function getKnownAnswers(item) {
  const { questions, answers } = currentView === "review" && review?.questions ? review : snapshot;
  return answers[questions.indexOf(item.question)] ?? [];
}

function findKnownSpelling(item, text) {
  const known = getKnownAnswers(item).find(([answer]) => foldCase(answer) === foldCase(text));
  return known ? known[0] : collapseSpaces(text);
}

// Digits select options, unless they are needed to type an answer such as a count.
function usesDigitKeys(item) {
  const answers = [...getKnownAnswers(item).map(([answer]) => answer), item.suggestion];
  return !$("#answer").value && !answers.some((answer) => /^\d/.test(answer));
}

// Known answers come first and in a fixed order, so that each keeps its key from image to image.
function listOptions(item) {
  const typed = foldCase($("#answer").value);
  const known = getKnownAnswers(item).filter(([answer]) => foldCase(answer).includes(typed));
  const frequent = new Set(known.toSorted((first, second) => second[1] - first[1]).slice(0, MAX_OPTIONS));
  const options = known.filter((pair) => frequent.has(pair));
  for (const answer of typed ? [] : item.alternatives) {
    if (!options.some(([other]) => foldCase(other) === foldCase(answer))) options.push([answer, 0]);
  }
  return options.slice(0, MAX_OPTIONS);
}

function renderOptions(item) {
  const [options, hasKeys] = [listOptions(item), usesDigitKeys(item)];
  const signature = JSON.stringify([options, hasKeys]);
  if (signature === renderedOptions) return; // which keeps the focus
  renderedOptions = signature;
  $("#options").replaceChildren(...options.map(([answer, count], index) => createElement(
    "button",
    { onclick: () => finishItem(answer) },
    hasKeys ? createElement("kbd", {}, index + 1) : "",
    createElement("span", {}, answer),
    createElement("span", { className: "quiet" }, count ? count.toLocaleString() : "new"),
  )));
}

function clearAnswer() {
  $("#answer").value = "";
  focusWorkspace();
  render();
}

function moveOptionFocus(offset) {
  const controls = [$("#answer"), ...$("#options").children];
  const index = Math.max(0, controls.indexOf(document.activeElement));
  controls.at((index + offset) % controls.length).focus();
}

// Returns whether the key was a command.
function handleAnswerKey(event) {
  const item = getCurrentItem();
  const isInField = event.target === $("#answer");
  const option = /^[1-9]$/.test(event.key) && !isInField && usesDigitKeys(item) && $("#options").children[event.key - 1];
  if (option) option.click();
  else if (event.key === "ArrowDown") moveOptionFocus(1);
  else if (event.key === "ArrowUp") moveOptionFocus(-1);
  else if (event.key === "Escape") clearAnswer();
  else if (event.key === "Enter" && !isControl(event.target)) $("#answer-form").requestSubmit();
  else if (event.key === "/" && !isInField) $("#answer").focus();
  else {
    if (/^(\S|Dead|Process)$/u.test(event.key)) $("#answer").focus(); // the field then receives the key
    return false;
  }
  return true;
}

$("#answer").oninput = () => render();
$("#answer-form").onsubmit = (event) => {
  event.preventDefault();
  const answer = collapseSpaces($("#answer").value) || getCurrentItem()?.suggestion;
  if (answer) finishItem(answer);
};
