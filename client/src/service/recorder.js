// @ts-check
// Records key events for `fed-client serve`. It sends nothing: the page takes the events, and posts
// them to its own server.

/**
 * @typedef {{type: "down" | "up", code: string | number, time: number}} CodedEvent
 * @typedef {{type: "down" | "up", index: number, time: number}} IndexedEvent
 * @typedef {"paste" | "autofill" | "input-method" | "correction" | "lost-focus"} InputProblem
 * @typedef {{events: IndexedEvent[], length: number, characterCount: number, origin: number,
 *   problem: InputProblem | null, hasLostFocus: boolean}} PasswordEntry
 */

class KeystrokeRecorder {
  /** The code with which the service recognises an input method. */
  static #INPUT_METHOD_CODE = 229;
  /** The service's limits on one call and on a phrase. */
  static #MAX_EVENT_COUNT = 20000;
  static #MAX_PASSWORD_LENGTH = 128;
  static #TEXT_TYPES = ["text", "search", "email", "url", "tel"];
  static #SECRET_AUTOCOMPLETE = /password|one-time-code|cc-/i;

  /** @type {CodedEvent[]} */
  #events = [];
  /** @type {InputProblem | null} */
  #textProblem = null;
  /** @type {WeakMap<HTMLInputElement, PasswordEntry>} */
  #entries = new WeakMap();
  /** Fields stay here when a "show password" button changes their type. @type {WeakSet<Node>} */
  #passwordFields = new WeakSet();
  /** What to do when each held key is released. @type {Map<string, (time: number) => void>} */
  #releaseHandlers = new Map();
  /** The latest key down, until it types something or comes up. @type {KeyboardEvent | null} */
  #pendingKey = null;
  #controller = new AbortController();
  #typeObserver = new MutationObserver((records) => this.#recordTypeChanges(records));
  #onEvent;

  /**
   * @param {Element | Document} target A field, a form or any other element, or the whole page.
   * @param {{onEvent?: (event: CodedEvent) => void}} options `onEvent` is called after each event of free text.
   */
  constructor(target = document, { onEvent = () => {} } = {}) {
    this.#onEvent = onEvent;
    const options = { capture: true, signal: this.#controller.signal };
    const view = (target.ownerDocument ?? target).defaultView ?? window;
    target.addEventListener("keydown", (event) => this.#handleKeyDown(/** @type {KeyboardEvent} */ (event)), options);
    target.addEventListener("input", (event) => this.#handleInput(/** @type {InputEvent} */ (event)), options);
    // A key may be released after the focus has left `target`.
    view.addEventListener("keyup", (event) => this.#handleKeyUp(event), options);
    view.addEventListener("blur", (event) => this.#handleBlur(event, view), options);
    this.#typeObserver.observe(target, { attributeFilter: ["type"], attributeOldValue: true, subtree: true });
  }

  /**
   * Removes and returns the events of free text so far, for a sample or a stream.
   * @returns {{events: CodedEvent[], problem: InputProblem | null}} `problem` says that some text was not typed.
   */
  takeText() {
    const problem = this.#textProblem;
    this.#textProblem = null;
    return { events: this.#events.splice(0), problem };
  }

  /**
   * Removes and returns the events of the first `keyCount` presses of free text, once all are released.
   * @param {number} keyCount
   * @returns {CodedEvent[] | null}
   */
  takePresses(keyCount) {
    /** @type {CodedEvent[][]} */
    const [taken, rest] = [[], []];
    const heldCodes = new Set();
    let pressCount = 0;
    for (const event of this.#events) {
      const isTaken = event.type === "down" ? pressCount++ < keyCount : heldCodes.delete(event.code);
      if (isTaken && event.type === "down") heldCodes.add(event.code);
      (isTaken ? taken : rest).push(event);
    }
    if (pressCount < keyCount || [...heldCodes].some((code) => this.#releaseHandlers.has(code))) return null;
    this.#events = rest;
    return taken;
  }

  /**
   * Removes and returns the entry in a password field. Its events have no keys.
   * @param {HTMLInputElement} field
   * @returns {{events: IndexedEvent[], problem: InputProblem | null}} With a problem there are no events.
   */
  takePassword(field) {
    const entry = this.#entries.get(field);
    this.#entries.delete(field);
    // A script can set the value without any event.
    const problem = entry?.problem ?? (field.value.length === (entry?.length ?? 0) ? null : "autofill");
    return { events: entry && !problem ? [...entry.events] : [], problem };
  }

  /** Stops recording. */
  detach() {
    this.#controller.abort();
    this.#typeObserver.disconnect();
  }

  /** @param {MutationRecord[]} records */
  #recordTypeChanges(records) {
    for (const { target, oldValue } of records) {
      if (oldValue?.toLowerCase() === "password") this.#passwordFields.add(target);
    }
  }

  /**
   * Codes are recorded only in a field that is known to hold ordinary text. A closed shadow root,
   * which may hide a password field, is therefore ignored.
   * @param {Event} event
   * @returns {[HTMLInputElement, "password" | "text" | "ignored"]}
   */
  #classifyTarget(event) {
    const field = /** @type {HTMLInputElement} */ (event.composedPath()[0]);
    this.#recordTypeChanges(this.#typeObserver.takeRecords());
    if (field.type === "password" || KeystrokeRecorder.#SECRET_AUTOCOMPLETE.test(field.getAttribute?.("autocomplete") ?? "")) {
      this.#passwordFields.add(field);
    }
    if (field.closest?.("[data-keystrokes=off]")) return [field, "ignored"];
    if (this.#passwordFields.has(field)) return [field, "password"];
    const isTextInput = field.localName === "input" && KeystrokeRecorder.#TEXT_TYPES.includes(field.type);
    return [field, isTextInput || field.localName === "textarea" || field.isContentEditable ? "text" : "ignored"];
  }

  /** @param {KeyboardEvent} event */
  #handleKeyDown(event) {
    if (!event.isTrusted) return;
    this.#pendingKey = event;
    if (event.repeat || this.#classifyTarget(event)[1] !== "text") return;
    const isComposing = event.isComposing || event.keyCode === KeystrokeRecorder.#INPUT_METHOD_CODE;
    const code = isComposing || !event.code ? KeystrokeRecorder.#INPUT_METHOD_CODE : event.code;
    // The origin lets one stream continue across page loads.
    const recordEvent = (/** @type {"down" | "up"} */ type, /** @type {number} */ time) => {
      const recorded = { type, code, time: performance.timeOrigin + time };
      if (this.#events.push(recorded) > KeystrokeRecorder.#MAX_EVENT_COUNT) this.#events.shift();
      this.#onEvent(recorded);
    };
    this.#releaseHandlers.set(event.code, (time) => recordEvent("up", time));
    recordEvent("down", event.timeStamp);
  }

  /** @param {KeyboardEvent} event */
  #handleKeyUp(event) {
    if (!event.isTrusted) return;
    if (this.#pendingKey?.code === event.code) this.#pendingKey = null;
    const handleRelease = this.#releaseHandlers.get(event.code);
    this.#releaseHandlers.delete(event.code);
    handleRelease?.(event.timeStamp);
  }

  /**
   * @param {FocusEvent} event
   * @param {Window} view
   */
  #handleBlur(event, view) {
    this.#pendingKey = null;
    // Another window gets the releases, so those holds stay unknown.
    if (event.target === view) this.#releaseHandlers.clear();
    const entry = this.#entries.get(/** @type {HTMLInputElement} */ (event.composedPath()[0]));
    if (entry) entry.hasLostFocus = true;
  }

  /** @param {InputEvent} event */
  #handleInput(event) {
    const [field, kind] = this.#classifyTarget(event);
    const key = this.#pendingKey;
    this.#pendingKey = null;
    const problem = KeystrokeRecorder.#findProblem(event, key);
    if (kind === "password") this.#recordCharacter(field, event, key, problem);
    else if (kind === "text" && problem !== "correction") this.#textProblem ??= problem;
  }

  /**
   * @param {InputEvent} event
   * @param {KeyboardEvent | null} key
   * @returns {InputProblem | null} Null if `key` typed the input.
   */
  static #findProblem(event, key) {
    if (!event.isTrusted || !event.inputType || event.inputType === "insertReplacementText") return "autofill";
    if (/^insertFrom(Paste|Drop|Yank)/.test(event.inputType)) return "paste";
    if (event.isComposing || key?.keyCode === KeystrokeRecorder.#INPUT_METHOD_CODE) return "input-method";
    if (event.inputType !== "insertText" || key?.repeat) return "correction";
    return key ? null : "autofill";
  }

  /**
   * A character is recorded when it appears, so modifiers and dead keys are left out.
   * @param {HTMLInputElement} field
   * @param {InputEvent} event
   * @param {KeyboardEvent | null} key
   * @param {InputProblem | null} problem
   */
  #recordCharacter(field, event, key, problem) {
    const [length, insertedLength] = [field.value.length, event.data?.length ?? 1];
    // Emptying the field, or typing over all of it, starts a new entry.
    if (length === 0 || (!problem && length === insertedLength)) this.#entries.delete(field);
    if (length === 0) return;
    const entry = this.#entries.get(field) ?? {
      events: [],
      length: 0,
      characterCount: 0,
      origin: key?.timeStamp ?? 0,
      problem: null,
      hasLostFocus: false,
    };
    this.#entries.set(field, entry);
    const isAppended = length === entry.length + insertedLength && (field.selectionStart ?? length) === length;
    entry.problem ??= problem ?? (entry.hasLostFocus ? "lost-focus" : isAppended ? null : "correction");
    entry.length = length;
    if (entry.problem || !key || entry.characterCount === KeystrokeRecorder.#MAX_PASSWORD_LENGTH) return;
    const index = entry.characterCount++;
    entry.events.push({ type: "down", index, time: key.timeStamp - entry.origin });
    this.#releaseHandlers.set(key.code, (time) => entry.events.push({ type: "up", index, time: time - entry.origin }));
  }
}

Object.assign(globalThis, { KeystrokeRecorder });
