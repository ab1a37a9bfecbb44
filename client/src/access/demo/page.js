// @ts-check
/// <reference path="../../service/recorder.js" />

/**
 * @typedef {{keys: number, trust: number, state: "trusted" | "unsure" | "locked", reason?: string}} Decision
 * @typedef {{enrolled: boolean, keys: number, keys_needed: number, reason: string | null}} Enrolment
 * @typedef {{accepted: boolean, score: number, reason: string | null}} Verification
 */

const SAMPLE_KEY_COUNT = 100;
/** Trust expires without input, which only a call can show. */
const POLL_INTERVAL_MS = 2000;
const TEXT_STATES = {
  enrolling: ["Enrolling", "Type any text at your usual speed. Do not type secrets."],
  trusted: ["Trusted", "The typing matches the profile. Now let another user type."],
  unsure: ["Unsure", "Keep typing: there is not enough evidence either way."],
  locked: ["Locked", "The typing does not match the profile. Unlock to continue."],
};
const LOGIN_STATES = {
  enrolling: ["Enrolling", "Make up a password, and log in with it ten times."],
  enrolled: ["Enrolled", "Log in again, then let another user try your password."],
  accepted: ["Accepted", "The typing matches the profile."],
  rejected: ["Rejected", "The password is right, but its typing is not accepted."],
};
const INPUT_PROBLEMS = {
  paste: "the password was pasted",
  autofill: "the browser filled in the password",
  "input-method": "an input method typed the password",
  correction: "the password was typed with a correction",
  "lost-focus": "the field lost the focus",
};

/** @param {string} id */
const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const input = /** @type {HTMLTextAreaElement} */ (getElement("input"));
const passwordField = /** @type {HTMLInputElement} */ (getElement("password"));
const textRecorder = new KeystrokeRecorder(input, { onEvent: handleTextEvent });
const passwordRecorder = new KeystrokeRecorder(passwordField);

const createState = () => ({
  /** Enrolment samples only: later typing may be an impostor's. @type {CodedEvent[][]} */
  samples: [],
  pendingKeyCount: 0,
  /** @type {string | null} */
  skipReason: null,
  /** @type {Decision | null} */
  decision: null,
  /** @type {string | null} */
  shardDirectory: null,
  /** @type {string | null} */
  password: null,
  isPasswordEnrolled: false,
});
let state = createState();
let settings = { api_key: "", user_id: "", key_count: 1 };
let taskQueue = Promise.resolve();
let isTextQueued = false;

/**
 * @param {string} path
 * @param {object} body
 * @returns {Promise<any>}
 */
async function postJson(path, body = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${settings.api_key}` };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The demo has stopped. Run fed-client demo again.");
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

/**
 * @param {string} path
 * @param {object[]} events
 */
const postEvents = (path, events) => postJson(`v1/users/${settings.user_id}/${path}`, { events });

/**
 * Tasks run one at a time, so that events arrive in order.
 * @param {() => Promise<void>} task
 */
function queueTask(task) {
  taskQueue = taskQueue.then(task).then(
    () => renderText(""),
    (error) => renderText(error.message),
  );
}

/**
 * @param {"" | "login-"} prefix
 * @param {{name: string, texts: string[], fraction: number, amount: string, reason: string}} status
 */
function renderStatus(prefix, { name, texts, fraction, amount, reason }) {
  getElement(`${prefix}status`).dataset.state = name;
  [getElement(`${prefix}state`).textContent, getElement(`${prefix}hint`).textContent] = texts;
  getElement(`${prefix}meter`).setAttribute("value", String(fraction));
  getElement(`${prefix}amount`).textContent = amount;
  getElement(`${prefix}reason`).textContent = reason;
}

/** @param {string} error */
function renderText(error) {
  const { samples, pendingKeyCount, skipReason, decision, shardDirectory } = state;
  const name = decision?.state ?? "enrolling";
  const keyCount = samples.length * SAMPLE_KEY_COUNT + pendingKeyCount;
  const reason = decision ? decision.reason : skipReason;
  renderStatus("", {
    name,
    texts: TEXT_STATES[name],
    fraction: decision ? decision.trust : keyCount / settings.key_count,
    amount: decision ? `trust ${Math.round(100 * decision.trust)}%` : `${keyCount} of ${settings.key_count} keys`,
    reason: reason ? `${decision ? "Not scored" : `The last ${SAMPLE_KEY_COUNT} keys were skipped`}: ${reason}.` : "",
  });
  input.readOnly = name === "locked";
  getElement("unlock").toggleAttribute("disabled", name !== "locked");
  getElement("save").toggleAttribute("disabled", !decision || shardDirectory !== null);
  getElement("saved").hidden = shardDirectory === null;
  getElement("directory").textContent = shardDirectory;
  getElement("error").textContent = error;
}

/**
 * @param {keyof LOGIN_STATES} name
 * @param {number} fraction
 * @param {string} amount
 * @param {string | null} reason
 */
function renderLogin(name, fraction, amount, reason) {
  renderStatus("login-", { name, texts: LOGIN_STATES[name], fraction, amount, reason: reason ? `Reason: ${reason}.` : "" });
}

/** @param {CodedEvent} event */
function handleTextEvent(event) {
  if (event.type === "down") state.pendingKeyCount++;
  if (!isTextQueued) queueTask(sendText);
  isTextQueued = true;
}

async function sendText() {
  isTextQueued = false;
  let isEnrolled = state.decision !== null;
  while (!isEnrolled) {
    const events = textRecorder.takePresses(SAMPLE_KEY_COUNT);
    if (!events) return;
    state.pendingKeyCount -= SAMPLE_KEY_COUNT;
    /** @type {Enrolment} */
    const { enrolled, reason } = await postEvents("enrollments", events);
    state.skipReason = reason;
    if (!reason) state.samples.push(events);
    isEnrolled = enrolled && state.samples.length * SAMPLE_KEY_COUNT >= settings.key_count;
  }
  state.decision = await postEvents("streams/page/events", textRecorder.takeText().events);
}

/**
 * @param {string} password
 * @param {ReturnType<KeystrokeRecorder["takePassword"]>} entry
 */
async function logIn(password, { events, problem }) {
  if (problem || password !== (state.password ?? password)) {
    const cause = problem ? INPUT_PROBLEMS[problem] : "that is not the first password";
    getElement("login-reason").textContent = `Type it again: ${cause}.`;
  } else if (state.isPasswordEnrolled) {
    /** @type {Verification} */
    const { accepted, score, reason } = await postEvents("verifications", events);
    renderLogin(accepted ? "accepted" : "rejected", Number(accepted), accepted ? `score ${score.toFixed(2)}` : "", reason);
  } else {
    /** @type {Enrolment} */
    const { enrolled, keys, keys_needed, reason } = await postEvents("enrollments", events);
    if (keys > 0) state.password = password;
    state.isPasswordEnrolled = enrolled;
    const amount = enrolled ? "" : `${Math.ceil(keys_needed / password.length)} more`;
    renderLogin(enrolled ? "enrolled" : "enrolling", keys / (keys + keys_needed), amount, reason);
  }
}

async function restartEnrolment() {
  await postJson("restart");
  state = createState();
  textRecorder.takeText();
  input.value = "";
  renderLogin("enrolling", 0, "", null);
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const [password, entry] = [passwordField.value, passwordRecorder.takePassword(passwordField)];
  passwordField.value = "";
  queueTask(() => logIn(password, entry));
});
getElement("save").addEventListener("click", () =>
  queueTask(async () => {
    state.shardDirectory ??= (await postJson("save", state.samples)).directory;
  }),
);
getElement("unlock").addEventListener("click", () => {
  queueTask(async () => {
    state.decision = await postEvents("streams/page/events", [{ type: "reset" }]);
  });
  input.focus();
});
getElement("restart").addEventListener("click", () => {
  queueTask(restartEnrolment);
  input.focus();
});
setInterval(() => state.decision?.state === "trusted" && queueTask(sendText), POLL_INTERVAL_MS);
// The page holds the enrolment's typing and the password, so a reload starts again.
queueTask(async () => {
  settings = await (await fetch("settings.json")).json();
  await restartEnrolment();
});
