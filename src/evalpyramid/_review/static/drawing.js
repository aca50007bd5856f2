// What the page shows. Text from the store only ever becomes text nodes; its policy forbids the rest.

const REASONS = {
  "human check": "the test asks a person",
  audit: "it is in the random audit sample",
  unknown: "the judge reached no verdict",
  split: "the judge's votes were split",
  flapping: "the judge has also given the other verdict on the same evidence",
  unsettled: "other people's answers did not settle it",
};
const LONG_QUESTION = 240; // characters, past which it would push the answers out of view
const ROOM = 4; // a reviewer is there to read, so less is folded than in a report

const say = (id, text) => (byId(id).textContent = text);
const fill = (id, ...children) => byId(id).replaceChildren(...children.flat(2).filter(Boolean));

function link(text, action) {
  const button = make("button", { class: "link" }, text);
  onClick(button, action);
  return button;
}

// The decision is shown only while the server vouches for it.
function drawOverview(overview, isCurrent) {
  const [done, all] = [overview.answered.filter(Boolean).length, overview.answered.length];
  const [decision, open] = [isCurrent ? overview.decision : "not known", overview.unsettled.length];
  say("who", `run ${overview.run}, as ${overview.reviewer}`);
  say("count", `${done} of ${all} answered`);
  byId("progress").value = done / all;
  say("gate", `Gate: ${decision}`);
  say("decision", decision);
  byId("gate").className = `gate ${decision}`;
  byId("decision").className = decision;
  say("to-unsettled", `${open} unsettled`);
  byId("to-unsettled").hidden = byId("unsettled").hidden = open === 0;
  byId("undo").disabled = byId("undo-last").disabled = !overview.can_undo;

  const { reasons = [], figures = [], judged = false } = (isCurrent && overview.finished) || {};
  const yours = done < all ? `You have answered ${done} of ${all}` : "You have answered every question";
  say("so-far", open ? `${yours}; ${open} unsettled` : done < all ? yours : "Every question is answered");
  fill("reasons", reasons.map((reason) => make("li", {}, reason)));
  fill("figures", figures.map(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
  byId("afterwards").hidden = !judged;
  say("unsettled-title", `${counted(open, "question")} unsettled`);
  fill("unsettled-list", overview.unsettled.map(({ place, task, number, check, how, holds }) => make(
    "li",
    {},
    link(`Question ${place + 1}: ${task}, trial ${number}`, () => openUnsettled(place)),
    make("p", { class: "aside" }, make("bdi", {}, how), holds && ". It holds the gate."),
    drawText(check, { room: 0.2 }),
  )));
}

function drawItem(item, place) {
  const kind = `${item.mandatory ? "" : "advisory "}${item.grader === "human" ? "human" : "judged"} check`;
  say("kind", `${place + 1}. ${kind[0].toUpperCase()}${kind.slice(1)} · “${item.passes}” passes`);
  say("question", item.question);
  const isLong = item.question.length > LONG_QUESTION || item.question.split("\n").length > 3;
  byId(isLong ? "evidence" : "panel").prepend(byId("asking"));
  say("task", item.task);
  const runs = item.agent_runs > 1 && `the test ran its agent ${item.agent_runs} times`;
  say("about", [`trial ${item.number}`, runs, ...item.facts].filter(Boolean).join(" · "));
  say("note-for", `Note on question ${place + 1}, trial ${item.number}`);
  const given = { "The rule for passing": item.criteria, "The other reply": item.other, Reference: item.reference };
  fill("given", Object.entries(given).map(([title, body]) => body && [make("h3", {}, title), drawText(body, { room: ROOM })]));
  const graded = new Set(item.graded.map((index) => item.events[index]));
  const options = (event) => ({
    room: ["state", "request", "model"].includes(event.kind) ? 1 : ROOM,
    ...(graded.has(event) && { classes: "graded", chip: "the graded reply" }),
  });
  fill("timeline", drawTimeline(item.events, { options }));
  byId("to-graded").hidden = graded.size === 0 || !item.events.some((event) => event.turn > 1);
}

function drawAnswer(answer) {
  for (const button of byId("answers").children) button.setAttribute("aria-pressed", button.dataset.answer === answer);
}

// `about` is the item in view, or else the one that was answered a moment ago.
function drawVerdicts(id, about, isInView) {
  if (!about?.answered) return fill(id);
  const { answer: own, note, judge, others, reasons, waits_for: left } = about.answered;
  const decisive = (said) => said === "yes" || said === "no";
  const row = (who, said, message, compared = true) => {
    const stance = compared && decisive(own) && decisive(said) ? (said === own ? "agrees" : "disagrees") : "";
    const badge = make("b", { class: stance }, stance ? `${said}, ${stance}` : said);
    return [make("p", { class: "said" }, make("bdi", {}, who), badge), message && drawText(message)];
  };
  const aside = (text) => make("p", { class: "aside" }, text);
  const title = `Your last answer, to question ${about.place + 1}: ${about.task}, trial ${about.number}`;
  fill(
    id,
    make("h3", {}, isInView ? "This question" : title),
    row("You", own, !isInView && note, false),
    !isInView && link(note ? "Edit that note" : "Add a note to that answer", () => openNote(about.place)),
    judge && row("The judge", decisive(judge.answer) ? judge.answer : "unknown", judge.message),
    others.flatMap((other) => row(other.name, other.answer, other.message)),
    left > 0 && aside(`Other verdicts are hidden until you have answered ${counted(left, "more question")} with this same reply.`),
    reasons.length > 0 && aside(`Asked because ${reasons.map((reason) => REASONS[reason]).join(", and ")}.`),
    judge?.name && aside(`Judged by ${judge.name}`),
  );
}

function drawStatus(text) {
  say("status", text);
  say("status-last", text);
}

function drawProblem(text) {
  say("problem", text);
  byId("problem").hidden = !text;
}
