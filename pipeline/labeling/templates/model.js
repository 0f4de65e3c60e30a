// The model card: training, its progress, the score, and the curve of score against labels.
const PLOT = { left: 38, right: 266, top: 10, bottom: 132 }; // in the units of the viewBox
let renderedResults = "";

function createSvgElement(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.textContent = text;
  return node;
}

function renderCurve(results) {
  const points = results.toSorted((first, second) => first.label_count - second.label_count);
  const maxCount = points.at(-1).label_count;
  const getX = (count) => PLOT.left + (PLOT.right - PLOT.left) * count / maxCount;
  const getY = (percent) => PLOT.bottom - (PLOT.bottom - PLOT.top) * percent / 100;
  const createXLabel = (count, text, y) => createSvgElement("text", { x: getX(count), y, "text-anchor": "middle" }, text);
  $("#curve").replaceChildren(
    ...[0, 50, 100].flatMap((percent) => [
      createSvgElement("path", { class: "axis", d: `M${PLOT.left} ${getY(percent)}H${PLOT.right}` }),
      createSvgElement("text", { x: PLOT.left - 5, y: getY(percent) + 4, "text-anchor": "end" }, `${percent}%`),
    ]),
    ...[0, Math.round(maxCount / 2), maxCount].map((count) => createXLabel(count, count, PLOT.bottom + 16)),
    createXLabel(maxCount / 2, "labels", PLOT.bottom + 32),
    createSvgElement("polyline", { points: points.map((point) => [getX(point.label_count), getY(point.score)]).join(" ") }),
    ...points.flatMap(({ label_count: count, score, interval: [low, high] }) => [
      createSvgElement("path", { class: "interval", d: `M${getX(count)} ${getY(low)}V${getY(high)}` }),
      createSvgElement("circle", { cx: getX(count), cy: getY(score), r: 3.5 }),
    ]),
  );
  const descriptions = points.map((point) => `${point.score.toFixed(1)}% at ${point.label_count}`);
  $("#curve").setAttribute("aria-label", `Score against labels: ${descriptions.join(", ")}`);
}

function renderResults(results) {
  const signature = JSON.stringify(results);
  $("#result").hidden = $("#history").hidden = !results.length;
  if (!results.length || signature === renderedResults) return;
  renderedResults = signature;
  const { score, interval, scored_count: scoredCount, run_directory: directory, notes } = results.at(-1);
  const [low, high] = interval.map((bound) => bound.toFixed(1));
  setText("#score", `${score.toFixed(1)}%`);
  setText("#interval", `95% interval ${low} to ${high}, on ${formatCount(scoredCount, "scored label")}`);
  $("#notes").replaceChildren(...[`model.h5 and report.html are in ${directory}.`, ...notes].map((note) => createElement("li", {}, note)));
  renderCurve(results);
}

function describeTraining({ is_running: isRunning, progress, error, requirement, results }) {
  if (isRunning) return `${progress ? progress[0] : "Training"}… You can keep labeling.`;
  if (error) return `Training failed. ${error}`;
  if (requirement) return requirement;
  if (!results.length) return "Ready. Training runs in the background.";
  const addedCount = snapshot.counts.labels - results.at(-1).label_count;
  return addedCount > 0 ? `${formatCount(addedCount, "new label")} since the last training.` : "";
}

function renderModel() {
  const { training } = snapshot;
  $("#train").disabled = training.is_running || Boolean(training.requirement);
  $("#cancel").hidden = $("#progress").hidden = !training.is_running;
  if (training.progress) $("#progress").value = training.progress[1];
  else $("#progress").removeAttribute("value");
  setStatus("#training-status", describeTraining(training), Boolean(training.error));
  renderResults(training.results);
}

// Waits for the pending labels first, so that a training includes them.
async function sendTrainingRequest(method) {
  focusWorkspace();
  while (pendingActions.length) await new Promise((resolve) => setTimeout(resolve, FAST_POLL_MILLISECONDS));
  const { error } = await sendJson(method, "/api/training");
  if (error) showNotice(error);
  resumeSync();
}

$("#train").onclick = () => sendTrainingRequest("POST");
$("#cancel").onclick = () => sendTrainingRequest("DELETE");
