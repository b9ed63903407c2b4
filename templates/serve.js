
// The server draws each request, and escapes what is in it.
const MOST_SHOWN = 500;
const list = document.getElementById("requests");
let seen = 0;

async function refresh() {
  const state = document.getElementById("state");
  try {
    const news = await (await fetch(`/requests?after=${seen}`)).json();
    if (news.revision !== Number(document.body.dataset.revision)) return location.reload();
    seen = news.seen;
    list.insertAdjacentHTML("afterbegin", news.html);
    while (list.children.length > MOST_SHOWN) list.lastElementChild.remove();
    setTimeout(refresh, 300);
  } catch {
    state.textContent = "stopped";
    state.className = "label bad";
  }
}
refresh();
