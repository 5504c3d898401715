// Getting, keeping and dropping this browser's token.

import { Connection } from "./rpc.js";

const STORAGE_KEY = "gatewayd.token";

export const storedToken = () => localStorage.getItem(STORAGE_KEY);
export const forgetToken = () => localStorage.removeItem(STORAGE_KEY);

/** The code of a log-in link, which from now on is in neither the address bar nor the tab's history. */
export function takeLinkCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code !== null) history.replaceState(null, "", location.pathname);
  return code;
}

export async function logInWithCode(code) {
  localStorage.setItem(STORAGE_KEY, (await callOnce(code, "tokens.exchange")).token);
}

/** The pasted token is traded for one that expires, and is never stored itself. */
export async function logInWithToken(token) {
  await logInWithCode((await callOnce(token, "tokens.link")).code);
}

async function callOnce(token, method) {
  const connection = await Connection.open(token);
  try {
    return await connection.call(method);
  } finally {
    connection.close();
  }
}
