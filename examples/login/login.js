// @ts-check
/// <reference path="../../client/src/service/recorder.js" />

const form = document.forms[0];
const recorder = new KeystrokeRecorder(form);
form.addEventListener("submit", () => {
  form.events.value = JSON.stringify(recorder.takePassword(form.password).events);
});
