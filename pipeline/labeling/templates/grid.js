// The view "grid", which confirms many images of one suggested answer at once.
const MAX_GROUPS = 9;
let groups = null; // the latest response of GET /api/grid; null while it is outdated
let selectedGroup = null;

const listCheckboxes = () => [...$("#tiles").querySelectorAll("input")];
const isConfirmable = (checkbox) => checkbox.checked && isLoaded(checkbox.nextSibling);

async function loadGrid() {
  const response = await fetchJson("/api/grid");
  const hasPendingAction = pendingActions.some((action) => action.view === "grid");
  if (response.error || hasPendingAction || currentView !== "grid") return;
  groups = response.groups.slice(0, MAX_GROUPS);
  const isSelected = (group) => group.question === selectedGroup?.question && group.answer === selectedGroup.answer;
  selectGroup(groups.find((group) => isSelected(group) && 2 * group.count >= groups[0].count) ?? groups[0]);
}

function selectGroup(group) {
  selectedGroup = group;
  const hasSeveralQuestions = snapshot.questions.length > 1;
  $("#groups").replaceChildren(...groups.map((other, index) => createElement(
    "button",
    { onclick: () => selectGroup(other), ariaPressed: other === group, title: hasSeveralQuestions ? other.question : "" },
    createElement("kbd", {}, index + 1),
    ` ${other.answer} `,
    createElement("span", { className: "quiet" }, other.count),
  )));
  $("#tiles").replaceChildren(...(group?.items ?? []).map((item) => createElement(
    "label",
    { title: item.image },
    createElement("input", { type: "checkbox", checked: true, onchange: () => render() }),
    createElement("img", { src: getImageUrl(item.image, "small"), alt: item.image, onload: () => render() }),
  )));
  render();
  if (group) listCheckboxes()[0].focus({ preventScroll: true });
}

// Labels the checked images. The others go to the front of the queue, to be labeled one by one.
function confirmGrid() {
  const checkboxes = listCheckboxes();
  const items = selectedGroup.items.filter((_, index) => isConfirmable(checkboxes[index]));
  const rejected = selectedGroup.items.filter((_, index) => !checkboxes[index].checked);
  if (!isConnected || !(items.length || rejected.length)) return;
  const answer = findKnownSpelling(selectedGroup.items[0], selectedGroup.answer);
  const action = makeLabelRequests(items, answer);
  action.request.rejected_images = rejected.map((item) => item.image);
  submitAction({ ...action, items, description: `“${answer}” for ${formatCount(items.length, "image")}`, view: "grid" });
  groups = null;
  $("#notice").hidden = true;
  focusWorkspace();
  render();
}

function renderGrid() {
  setText("#grid-title", `${selectedGroup.question} “${selectedGroup.answer}”`);
  setText("#confirm-text", `Confirm ${formatCount(listCheckboxes().filter(isConfirmable).length, "image")}`);
}

// Returns whether the key was a command.
function handleGridKey(event) {
  const checkboxes = listCheckboxes();
  const columnCount = getComputedStyle($("#tiles")).gridTemplateColumns.split(" ").length;
  const offset = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[event.key];
  if (offset) checkboxes[Math.max(0, checkboxes.indexOf(event.target)) + offset]?.focus();
  else if (/^[1-9]$/.test(event.key)) $("#groups").children[event.key - 1]?.click();
  else if (event.key === "Enter" && !isControl(event.target)) confirmGrid();
  else return false;
  return true;
}

$("#confirm").onclick = confirmGrid;
