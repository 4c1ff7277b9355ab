// The login form.

import { call, failureOf } from "../api.js";
import { fill, h } from "../dom.js";
import { brand, field, muted, problem } from "../parts/widgets.js";

/** @param {(identity: Identity) => void} onLogin */
export function loginPage(onLogin) {
  const role = h("input", { required: true, autofocus: true, autocomplete: "username", autocapitalize: "none" });
  const password = h("input", { type: "password", autocomplete: "current-password" });
  const outcome = h("div", { class: "stack" });

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      onLogin(await call("POST", "session", { role: role.value, password: password.value }));
    } catch (error) {
      fill(outcome, problem(failureOf(error)));
    }
  }

  return h(
    "form",
    { class: "login card stack", onsubmit },
    brand(),
    muted("Log in with your PostgreSQL role."),
    field("Role", role),
    field("Password", password),
    !isSecureContext &&
      problem({
        message: "This connection is not encrypted",
        hint: "Others on the network could read the password. Use https://.",
      }),
    outcome,
    h("button", { class: "primary" }, "Log in"),
  );
}
