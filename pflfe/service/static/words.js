// How the pages word times, lists and decisions.
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const listed = (words) => new Intl.ListFormat("en-GB").format(words);
export const verdictOf = (review) => (review.unaided && review.verdict === "corrected" ? "drawn" : review.verdict);
// Only a name that the service has checked stands alone.
export const signer = (review) => `${review.reviewer}${review.checked ? "" : " (name typed, not checked)"}`;
export const signature = (review) => `${capitalised(verdictOf(review))} by ${signer(review)}, ${when(review.time)}`
  + (review.signed_for ? `, for another patient (${review.signed_for})` : "");

// As in "slices 7 to 9 and 11", counted from 1.
export function slicesInWords(slices) {
  const runs = [];
  for (const slice of [...new Set(slices)].sort((one, other) => one - other)) {
    if (runs.at(-1)?.at(-1) === slice) runs.at(-1)[1] = slice + 1;
    else runs.push([slice + 1]);
  }
  return `slice${runs.flat().length > 1 ? "s" : ""} ${listed(runs.map((run) => run.join(" to ")))}`;
}
