const MAX_SUGGESTIONS = 5;
const FIGURE_TIMEOUT_SECONDS = 300; // the evidence encodes the image 33 times
const MAX_UPLOAD_BYTES = Number($("#ask-form").dataset.maxUploadBytes);

// The image that is shown, as { name, blobPromise, hasPreview }. Every request uploads its bytes,
// so no state of the server decides which image is used. The promise gives null if it is rejected.
let selection = null;
let requestController = new AbortController(); // of the only question whose reply may be shown
let answered = null; // the { image, question, answer } of the reply that is shown

function postForm(path, fields, options) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  return fetchJson(path, { method: "POST", body, ...options });
}

// The image

// A browser does not upload a file that was modified after its selection, so copy its bytes.
async function readFile(file) {
  if (file.size > MAX_UPLOAD_BYTES) {
    return { error: `The image exceeds ${MAX_UPLOAD_BYTES / 1e6} MB. Upload a smaller file.` };
  }
  return file.arrayBuffer().then(
    (bytes) => ({ blob: new Blob([bytes]) }),
    () => ({ error: "This file cannot be opened." }),
  );
}

async function downloadSample(key) {
  const { image, error } = await fetchJson(`samples/${key}`);
  if (error) return { error };
  return { blob: new Blob([Uint8Array.from(atob(image), (character) => character.charCodeAt(0))]) };
}

function showImage(url, status, isError) {
  URL.revokeObjectURL($("#preview").src);
  if (url) $("#preview").src = url;
  $("#preview").hidden = !url;
  $("#hint").hidden = Boolean(url);
  setStatus("#image-status", status, isError);
}

// Shows the image as the server decodes it, and resolves to false if the server rejects it. While
// the server is unavailable, the image stays selected and the browser's own decoding is shown.
async function loadPreview(image, blob) {
  const { url, error, isTransient } = await postForm("preview", { image: blob });
  image.hasPreview = Boolean(url);
  if (image === selection) {
    if (isTransient) showImage(URL.createObjectURL(blob), `${image.name} is selected. ${error}`, true);
    else showImage(url, error ?? image.name, Boolean(error));
  }
  return Boolean(url || isTransient);
}

// `sourcePromise` resolves to an object with the image's `blob`, or with an `error`.
function selectImage(name, sourcePromise, questions) {
  abortPendingQuestion();
  renderReply({});
  setStatus("#reply-status", "Type a question, or click one.");
  renderSuggestions(questions);
  showImage(null, `Reading ${name}`);
  const image = { name, hasPreview: false };
  image.blobPromise = sourcePromise.then(async ({ blob, error }) => {
    if (error && image === selection) showImage(null, error, true);
    return blob && (await loadPreview(image, blob)) ? blob : null;
  });
  selection = image;
}

function selectFile(file) {
  if (!file) return;
  selectImage(file.name, readFile(file));
  $("#question").focus({ preventScroll: true });
}

// Text that is copied from a document often comes with an image of itself. A copied image comes
// with no text, or with its name or URL.
function handlePaste(event) {
  const [file] = event.clipboardData.files;
  const text = event.clipboardData.getData("text/plain").trim();
  if (!file || (text && !text.endsWith(file.name) && !/^(file|https?):\S+$/.test(text))) return;
  event.preventDefault();
  selectFile(file);
}

// The question and its reply

function renderSuggestions(imageQuestions = []) {
  const questions = new Set([...imageQuestions, ...JSON.parse($("#ask-form").dataset.exampleQuestions)]);
  const createButton = (text) =>
    createElement("button", { type: "button", title: text, onclick: () => askQuestion(text) }, text);
  $("#suggestions").replaceChildren(...[...questions].slice(0, MAX_SUGGESTIONS).map(createButton));
}

function createAnswerItem({ answer, probability }, isOutOfDistribution) {
  const row = createElement("div", { className: "row" }, createElement("span", {}, answer));
  if (isOutOfDistribution) return createElement("li", {}, row);
  const percent = `${(100 * probability).toFixed(1)}%`;
  row.append(createElement("span", { className: "probability" }, percent));
  return createElement("li", {}, row, createElement("div", { className: "bar", style: `width: ${percent}` }));
}

function renderReply(reply) {
  const { question = "Answer", answers = [], doubts = [], unknown_words = [], unread, error, progress } = reply;
  const warnings = [];
  if (unread) warnings.push(`The question is too long, and was truncated before: ${unread.slice(0, 40)}…`);
  if (unknown_words.length) warnings.push(`Words outside the model's vocabulary: ${unknown_words.join(", ")}`);
  $("#result").ariaBusy = Boolean(progress);
  $("#reply-title").textContent = question;
  $("#abstention").hidden = !doubts.length;
  $("#doubts").replaceChildren(...doubts.map((reason) => createElement("li", {}, reason)));
  $("#nearest").hidden = !reply.nearest_question;
  $("#nearest button").textContent = reply.nearest_question;
  $("#answers").className = doubts.length ? "" : "sure";
  $("#answers").replaceChildren(...answers.slice(0, 3).map((answer) => createAnswerItem(answer, reply.out_of_distribution)));
  setStatus("#reply-status", error ?? progress ?? warnings.join(" "), Boolean(error));
  $("#answered").hidden = !answers.length;
  for (const figures of document.querySelectorAll(".figures")) figures.replaceChildren();
  $("#correction")?.reset();
  $("#correction-status")?.replaceChildren();
}

// On a narrow screen the reply is below the form. Scroll so that the question stays visible too.
function scrollToReply() {
  if ($("#reply").getBoundingClientRect().bottom > innerHeight) $("#question-row").scrollIntoView();
}

// Returns the abort signal for the next question.
function abortPendingQuestion() {
  requestController.abort();
  requestController = new AbortController();
  answered = null;
  return requestController.signal;
}

async function askQuestion(question) {
  $("#question").value = question;
  const signal = abortPendingQuestion();
  renderReply({ question, progress: "Thinking…" });
  scrollToReply();
  const image = await selection?.blobPromise;
  const reply = image ? await postForm("ask", { image, question }, { signal }) : { error: "Choose an image first." };
  if (signal.aborted) return;
  renderReply(reply);
  scrollToReply();
  if (reply.error) return;
  answered = { image, question, answer: reply.answers[0].answer };
  if (!selection.hasPreview) loadPreview(selection, image);
  document.querySelectorAll("[data-figure]").forEach(loadFigures);
}

function createFigure({ label, url }) {
  const image = createElement("img", { src: url, alt: "" });
  return createElement("figure", {}, image, createElement("figcaption", {}, label));
}

// Figures take longer than the answer, so each is requested separately once its `details` is open.
async function loadFigures(details) {
  const container = details.querySelector(".figures");
  if (!answered || !details.open || container.querySelector("figure, .quiet")) return;
  const { figure } = details.dataset;
  const { image, question } = answered;
  const { signal } = requestController;
  container.replaceChildren(createElement("p", { className: "quiet" }, `Drawing the ${figure}…`));
  const reply = await postForm("ask", { image, question, figure }, { signal, timeoutSeconds: FIGURE_TIMEOUT_SECONDS });
  if (signal.aborted) return;
  if (reply.error) container.replaceChildren(createElement("p", { className: "wrong" }, reply.error));
  else container.replaceChildren(...(reply.panels ?? [reply.evidence]).map(createFigure));
}

async function saveCorrection() {
  const corrected = answered;
  const { image, question, answer: suggestion } = corrected;
  setStatus("#correction-status", "Saving…");
  const { message, error } = await postForm("corrections", { image, question, suggestion, answer: $("#correct-answer").value });
  if (corrected === answered) setStatus("#correction-status", error ?? message, Boolean(error));
  else if (error) setStatus("#image-status", `The correction of "${question}" was not saved. ${error}`, true);
}

renderSuggestions();
$("#ask-form").addEventListener("submit", (event) => {
  event.preventDefault();
  askQuestion($("#question").value);
});
$("#correction")?.addEventListener("submit", (event) => {
  event.preventDefault();
  saveCorrection();
});
$("#nearest button").addEventListener("click", ({ target }) => {
  $("#ask").focus({ preventScroll: true }); // this button is about to be hidden
  askQuestion(target.textContent);
});
for (const details of document.querySelectorAll("[data-figure]")) {
  details.addEventListener("toggle", () => loadFigures(details));
}
$("#image").addEventListener("change", ({ target }) => {
  selectFile(target.files[0]);
  target.value = ""; // otherwise, selecting the same file again fires no change event
});
for (const button of document.querySelectorAll("#samples button")) {
  const questions = JSON.parse(button.dataset.questions);
  button.addEventListener("click", () => selectImage(button.firstChild.alt, downloadSample(button.value), questions));
}
addEventListener("paste", handlePaste);
for (const eventType of ["dragover", "dragleave", "drop"]) {
  addEventListener(eventType, (event) => {
    event.preventDefault();
    $("#drop").classList.toggle("dragover", eventType === "dragover");
    if (eventType === "drop") selectFile(event.dataTransfer.files[0]);
  });
}
