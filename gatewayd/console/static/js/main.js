import { showApp } from "./app.js";
import { forgetToken, logInWithCode, storedToken, takeLinkCode } from "./credentials.js";
import { Gateway } from "./gateway.js";
import { showLogin } from "./login.js";

async function start() {
  const code = takeLinkCode();
  if (code) {
    try {
      await logInWithCode(code);
    } catch {
      if (!storedToken()) return showLogin("That link was used already, or is more than ten minutes old.");
    }
  }
  const token = storedToken();
  if (!token) return showLogin();

  const gateway = new Gateway(token);
  const loggedIn = new AbortController();
  gateway.on("refused", () => {
    if (storedToken() === token) forgetToken();
    loggedIn.abort();
    showLogin("This browser's log-in has expired or was revoked.");
  });
  showApp(gateway, loggedIn.signal);
  gateway.run();
}

// A link opened in a tab that already shows the console changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());
// Logging in or out in one tab holds for all.
addEventListener("storage", () => location.reload());
start();
