// Twins side by side: the questions that one has lost or gained.

import { disclosure, element, fill, pointLink, table } from "./elements.js";
import { DATA, POINTS } from "./points.js";
import { counted } from "./text.js";

/** @param {View} view */
export function drawQuestions(view) {
  const shown = new Set(view.shown);
  const pairs = DATA.answers.filter(({ point }) => shown.has(POINTS[point]));
  const columns = [
    { heading: "Twin", kind: "wide", cell: ({ point }) => pointLink(POINTS[point]) },
    { heading: "Against", cell: ({ against }) => against },
    { heading: "Lost", kind: "number", cell: ({ lost }) => lost },
    { heading: "Gained", kind: "number", cell: ({ gained }) => gained },
    { heading: "Same", kind: "number", cell: ({ same }) => same },
    { heading: "p", kind: "number", cell: ({ p }) => p.toPrecision(2) },
  ];
  const caption =
    "p is the chance of so uneven a split of the questions that differ, if neither twin is better.";
  fill(
    "questions",
    pairs.length > 0 && [
      element("h3", "Question by question"),
      element("p.quiet", caption),
      table(columns, pairs),
      pairs.map(questionsOf),
    ],
  );
}

/** @param {Answers} pair */
function questionsOf({ point, against, lost, gained, questions }) {
  const known = questions.filter(({ question }) => question);
  const columns = [
    { heading: "", cell: (each) => (each.lost ? "lost" : "gained") },
    { heading: "Question", kind: "wide", cell: ({ question }) => question },
    { heading: "Expected", cell: ({ expected }) => expected },
    { heading: "Before", cell: ({ before }) => before },
    { heading: "After", cell: ({ after }) => after },
  ];
  const { curve, workload } = POINTS[point];
  const summary = `${curve} against ${against}, on ${workload}: ${known.length} of the ${counted(lost + gained, "question")} that differ`;
  return (
    known.length > 0 &&
    disclosure(
      `questions ${point} ${against}`,
      false,
      summary,
      table(columns, known, (each) => each.lost && "bad"),
    )
  );
}
