import { showTask } from "../parts/task-detail.js";

/** @param {import("../lib/route.js").Visit} visit */
export const task = ({ root, signal, id }) => showTask(root, signal, id);
