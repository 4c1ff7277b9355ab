// The listings that more than one page shows.

import { call } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, instant, moment, percent, roughly } from "../format.js";
import { ask, offer, report } from "./actions.js";
import { excerpt } from "./code.js";
import { badge, button, cubeLink, meter, muted, row, table } from "./widgets.js";

/** @param {Cube[]} cubes */
export function cubeTable(cubes) {
  return table(
    cubes,
    [
      ["Cube", (cube) => [h("strong", {}, cubeLink(cube.name)), muted(cube.fact)]],
      ["State", (cube) => [badge(cube.state), muted(cube.reason)]],
      ["Freshness", (cube) => cube.freshness],
      ["Hit rate", (cube) => meter(cube.hit_rate ?? 0, percent(cube.hit_rate))],
      ["Fact rows", (cube) => count(cube.fact_rows), "number"],
      ["Size", (cube) => bytes(cube.bytes), "number"],
      ["Built", (cube) => moment(cube.built_at), "number"],
    ],
    ["There is no cube yet. ", h("a", { href: "#/designer" }, "Design one.")],
  );
}

/** A statement, and under it why it was forwarded. @param {Routed} query */
export function explained({ statement, miss, reason, hint }) {
  return [excerpt(statement), miss && row(badge("upstream", miss), h("span", { class: "muted", title: hint }, reason))];
}

/** @param {Shape[]} shapes @param {string} otherwise */
export function shapeTable(shapes, otherwise) {
  const most = Math.max(...shapes.map((shape) => shape.total_ms));
  return table(
    shapes,
    [
      ["Query", explained, "wide"],
      ["Runs", (shape) => count(shape.queries), "number"],
      ["Mean", (shape) => duration(shape.mean_ms), "number"],
      ["Total", (shape) => meter(shape.total_ms / most, duration(shape.total_ms))],
      ["", ({ fix }) => fix && button("Apply fix", () => offer("Apply this fix?", fix), "primary"), "number"],
    ],
    otherwise,
  );
}

/** @param {Job} job */
export function isUnfinished(job) {
  return job.state === "running" || job.state === "waiting";
}

/** @param {Job[]} jobs @param {string} otherwise */
export function jobTable(jobs, otherwise) {
  return table(
    jobs,
    [
      ["Job", (job) => job.job, "number"],
      ["Cube", (job) => cubeLink(job.cube)],
      ["Task", (job) => [job.task, muted(job.requested_by ?? "automatic")], "tight"],
      ["State", (job) => badge(job.state)],
      ["Progress", progress, "wide"],
      ["Started", (job) => moment(job.created_at), "number"],
      [
        "Took",
        (job) => duration(job.finished_at === null ? null : instant(job.finished_at) - instant(job.created_at)),
        "number",
      ],
      ["", jobButtons, "number"],
    ],
    otherwise,
  );
}

/** @param {Job} job */
function progress(job) {
  const failure =
    job.error && h("div", { class: "failure" }, job.attempts > 1 && `Attempt ${job.attempts}: `, job.error);
  if (!isUnfinished(job)) return [job.rows > 0 && muted(`${count(job.rows)} rows read`), failure];
  const rows = job.expected_rows
    ? `${roughly(job.rows)} of ${roughly(job.expected_rows)} rows`
    : `${roughly(job.rows)} rows`;
  const stage = [job.stage, rows, job.waiting_for && `waiting for ${job.waiting_for}`].filter(Boolean).join(" · ");
  return [h("progress", job.expected_rows ? { value: job.rows, max: job.expected_rows } : {}), muted(stage), failure];
}

/** @param {Job} job */
function jobButtons(job) {
  /** @param {string} verb @param {string} action @param {string} effect */
  const confirm = (verb, action, effect) => () =>
    ask({ title: `${verb} job ${job.job}?`, verb }, h("p", {}, effect), async () =>
      report(await call("POST", `jobs/${job.job}/${action}`)),
    );
  if (isUnfinished(job)) {
    const effect =
      job.task === "build" ? "This is the cube's first build, so the cube is dropped." : "The cube stays as it was.";
    return button("Stop", confirm("Stop", "cancel", effect));
  }
  return (
    job.state !== "done" && button("Retry", confirm("Retry", "retry", `The ${job.task} of ${job.cube} starts again.`))
  );
}
