// What the fragment of the address says is on show.

export const HOME = "#/";
export const HEALTH = "#/health";

export const sessionRoute = (key) => `#/session?${new URLSearchParams({ key })}`;

export function currentRoute() {
  const [path, query] = location.hash.split("?");
  const key = path === "#/session" ? new URLSearchParams(query).get("key") : null;
  return { view: key ? "session" : path === HEALTH ? "health" : "home", key };
}
