// Moving, resizing and drawing boxes. Gestures are in screen directions, and boxes in stored pixels.
import { clamp } from "./viewer.js";

const GRIP = 8; // screen pixels
const LEAST_DRAG = 4;
const STEP_MM = 0.5;
const NEW_LESION_MM = 12;

// The box between two corners, in whole pixels inside the image.
function between({ volume }, ...corners) {
  const [[x, right], [y, bottom]] = [0, 1].map((axis) => {
    const size = volume.shape[2 - axis];
    const [low, high] = corners.map((corner) => Math.round(corner[axis])).sort((a, b) => a - b);
    const start = clamp(low, 0, size - 1);
    return [start, clamp(high, start + 1, size)];
  });
  return { x, y, width: right - x, height: bottom - y };
}

function moved({ volume }, { x, y, width, height }, [across, down]) {
  const [, rows, columns] = volume.shape;
  return { x: clamp(Math.round(x + across), 0, columns - width), y: clamp(Math.round(y + down), 0, rows - height), width, height };
}

const around = (viewer, [x, y], [across, down]) => between(viewer, [x - across, y - down], [x + across, y + down]);

const pixelsIn = ({ volume }, millimetres) => [2, 1].map((axis) => Math.max(Math.round(millimetres / volume.spacing[axis]), 1));

export const boxInMiddle = (viewer) => around(viewer, viewer.centre, pixelsIn(viewer, NEW_LESION_MM / 2));

// One step of an arrow key, such as [1, 0] for right. In resizing, right is wider and up is taller.
export function nudged(viewer, box, direction, resize) {
  const step = pixelsIn(viewer, STEP_MM).map((pixels, axis) => pixels * direction[axis]);
  if (!resize) return moved(viewer, box, step.map((pixels, axis) => pixels * Math.sign(viewer.steps[axis])));
  const half = [box.width / 2 + step[0], box.height / 2 - step[1]].map((pixels) => Math.max(pixels, 0.5));
  return around(viewer, [box.x + box.width / 2, box.y + box.height / 2], half);
}

export function isUnder(viewer, box, [x, y]) {
  const [left, top, right, bottom] = viewer.edgesOf(box);
  return x > left - GRIP && x < right + GRIP && y > top - GRIP && y < bottom + GRIP;
}

// A drag for the viewer that draws a new box or, given one, moves it or the corner that was pressed.
// `show` gets the box on the way, and `finish` gets the last one, or null if the pointer hardly moved.
export function dragBox(viewer, press, box, show, finish) {
  const pressed = viewer.pointOf(press);
  const start = viewer.toStored(pressed);
  const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  const corners = box ? [0, 1, 2, 3].map((i) => [box.x + (i & 1) * box.width, box.y + (i >> 1) * box.height]) : [];
  const reach = box && Math.min(GRIP, Math.abs(box.width * viewer.steps[0]) / 2); // A small box can still be moved.
  const grip = corners.findIndex((corner) => distance(viewer.toScreen(corner), pressed) < reach);
  const fixed = box ? corners[3 - grip] : start;
  let last = null;
  return {
    move(event) {
      if (!last && distance(viewer.pointOf(event), pressed) < LEAST_DRAG) return;
      const point = viewer.toStored(viewer.pointOf(event));
      last = fixed ? between(viewer, fixed, point) : moved(viewer, box, [point[0] - start[0], point[1] - start[1]]);
      show(last);
    },
    end: (event) => finish(event.type === "pointerup" ? last : null),
  };
}
