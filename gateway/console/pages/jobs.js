// Builds and refreshes, with their progress.

import { get } from "../api.js";
import { live } from "../parts/live.js";
import { isUnfinished, jobTable } from "../parts/tables.js";
import { card, heading } from "../parts/widgets.js";

const HISTORY = 100;

/** @param {Visit} visit */
export function jobsPage({ signal }) {
  /** @param {Job[]} jobs */
  const draw = (jobs) => [
    card("Under way", null, jobTable(jobs.filter(isUnfinished), "Nothing is running.")),
    card(
      "Finished",
      `the last ${HISTORY}`,
      jobTable(jobs.filter((job) => !isUnfinished(job)).slice(0, HISTORY), "No job has finished."),
    ),
  ];
  return [
    heading("Jobs"),
    live(
      signal,
      () => get("jobs", signal),
      draw,
      (jobs) => jobs.some(isUnfinished),
    ),
  ];
}
