/** Like `Promise.all`, but nothing is still running when it fails. */
export async function allOf<T>(tasks: readonly Promise<T>[]): Promise<T[]> {
  if (tasks.length > 1) await Promise.allSettled(tasks);
  return Promise.all(tasks);
}
