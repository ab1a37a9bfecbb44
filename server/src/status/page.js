/** Replaces the page's content with the latest, every two seconds. @returns {Promise<void>} */
async function refreshPage() {
  let hasResponse = false;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
    const latestPage = new DOMParser().parseFromString(await response.text(), "text/html");
    const [shown, latest] = [document, latestPage].map((page) => page.querySelector("main"));
    // Not replaced while it is unchanged, so that text can be selected.
    if (shown && latest && latest.innerHTML !== shown.innerHTML) shown.replaceWith(latest);
    hasResponse = latest !== null;
  } catch {
    // The alert below reports the failure.
  }
  document.getElementById("disconnected")?.toggleAttribute("hidden", hasResponse);
  setTimeout(refreshPage, 2000);
}

setTimeout(refreshPage, 2000);
