// The slice viewer of both pages: three linked planes with a crosshair. Positions are RAS+ millimetres.
const byId = id => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const bytesOf = text => {
  const raw = atob(text), bytes = new Uint8Array(raw.length);
  for (let n = 0; n < raw.length; n++) bytes[n] = raw.charCodeAt(n);
  return bytes;
};

// Replaces each array that pages.packed made, at any depth.
async function unpacked(value) {
  if (value?.deflated !== undefined) {
    const stream = new Blob([bytesOf(value.deflated)]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new window[value.kind](await new Response(stream).arrayBuffer());
  }
  const nested = Object.entries(value).filter(([, inner]) => inner && typeof inner === "object");
  await Promise.all(nested.map(async ([key, inner]) => value[key] = await unpacked(inner)));
  return value;
}

// From what slices.pack_slices made to volumes. The axes are columns, rows and pictures.
async function loadStack(slices) {
  const { size, first, step } = slices, area = size[0] * size[1], grey = new Uint8Array(area * size[2]);
  const pen = new OffscreenCanvas(size[0], size[1]).getContext("2d", { willReadFrequently: true });
  await Promise.all(slices.pictures.map(async (text, z) => {
    const picture = await createImageBitmap(new Blob([bytesOf(text)], { type: "image/jpeg" }));
    pen.drawImage(picture, 0, 0);
    picture.close();
    const { data } = pen.getImageData(0, 0, size[0], size[1]);
    for (let n = 0; n < area; n++) grey[z * area + n] = data[4 * n];
  }));
  const layers = {};
  for (const [name, { lengths, values }] of Object.entries(await unpacked(slices.layers))) {
    const labels = layers[name] = new Uint16Array(grey.length);
    for (let run = 0, start = 0; run < values.length; start += lengths[run++])
      if (values[run]) labels.fill(values[run], start, start + lengths[run]);
  }
  const strides = [1, size[0], area];
  return {
    size, step, strides, grey, layers, stored: slices.stored, window: slices.window,
    toMm: voxel => voxel.map((along, axis) => first[axis] + along * step[axis]),
    toVoxel: place => place.map((mm, axis) => clamp(Math.round((mm - first[axis]) / step[axis]), 0, size[axis] - 1)),
    indexOf: voxel => voxel[0] + voxel[1] * strides[1] + voxel[2] * area,
  };
}

// For each plane, the axes that run across, down and through it. The pictures are stacked from the feet up.
const PLANES = { axial: [0, 1, 2], coronal: [0, 2, 1], sagittal: [1, 2, 0] };
const MAX_ZOOM = 8, OVERLAY_PIXELS = 560;

// `describe(index)` names a voxel, and `onMove(place)` hears of the crosshair.
function sliceViewer({ describe, onMove = () => {} }) {
  let stack = null, cursor = [0, 0, 0], overlays = [], zoom = 1, middle = [0, 0, 0];
  const views = Object.entries(PLANES).map(([name, axes]) => ({
    axes, canvas: byId(name), slider: byId(`${name}-slice`), shown: null, covered: null, tags: [],
    picture: new OffscreenCanvas(1, 1), overlay: new OffscreenCanvas(1, 1),
  }));

  function paint(view) {
    const { axes: [across, down, through], picture } = view, { size, strides, grey, stored } = stack;
    const width = picture.width = size[across], height = picture.height = size[down];
    const right = strides[across], below = down === 2 ? -strides[2] : strides[down];
    const corner = cursor[through] * strides[through] + (down === 2 ? (height - 1) * strides[2] : 0);
    const span = +byId("window-width").value, darkest = byId("window-level").value - span / 2;
    const shades = Uint8ClampedArray.from({ length: 256 },
      (_, n) => (stored[0] + n * (stored[1] - stored[0]) / 255 - darkest) * 255 / span);
    const image = new ImageData(width, height), pixels = image.data;
    for (let y = 0, n = 0; y < height; y++)
      for (let x = 0, index = corner + y * below; x < width; x++, index += right, n += 4) {
        pixels[n] = pixels[n + 1] = pixels[n + 2] = shades[grey[index]];
        pixels[n + 3] = 255;
      }
    picture.getContext("2d").putImageData(image, 0, 0);
    view.shown = cursor[through];
  }

  // In the screen's own pixels, so that outlines stay thin at any zoom and on thick slices.
  function paintOverlay(view, { scale, corner }) {
    const { axes, canvas, overlay } = view, shrink = Math.max(canvas.width / OVERLAY_PIXELS, 1);
    const width = overlay.width = Math.round(canvas.width / shrink), height = overlay.height = Math.round(canvas.height / shrink);
    const [columns, rows] = [width, height].map((length, n) => Int32Array.from({ length }, (_, pixel) => {
      const size = stack.size[axes[n]], along = clamp(Math.floor(((pixel + 0.5) * shrink - corner[n]) / scale[n]), 0, size - 1);
      return (axes[n] === 2 ? size - 1 - along : along) * stack.strides[axes[n]] + n * cursor[axes[2]] * stack.strides[axes[2]];
    }));
    const image = new ImageData(width, height), pixels = image.data, sums = new Map();
    for (const { labels, styles, keys } of byId("overlay").checked ? overlays : [])
      for (let y = 1; y < height - 1; y++)
        for (let x = 1, row = rows[y]; x < width - 1; x++) {
          const column = columns[x], label = labels[row + column], key = keys[label];
          if (!key) continue;
          const { colour, fill, edge, hatch, tag } = styles[label], n = 4 * (y * width + x);
          const isEdge = key !== keys[labels[row + columns[x - 1]]] || key !== keys[labels[row + columns[x + 1]]]
            || key !== keys[labels[rows[y - 1] + column]] || key !== keys[labels[rows[y + 1] + column]];
          const opacity = 255 * (isEdge ? edge : hatch && (x + y) % 10 === 0 ? hatch : fill);
          if (opacity && opacity >= pixels[n + 3] / 2) {
            pixels[n] = colour[0]; pixels[n + 1] = colour[1]; pixels[n + 2] = colour[2]; pixels[n + 3] = opacity;
          }
          if (tag && !(x & 3) && !(y & 3)) {
            const sum = sums.get(tag) ?? sums.set(tag, [0, 0, 0]).get(tag);
            sum[0] += x * shrink; sum[1] += y * shrink; sum[2]++;
          }
        }
    view.tags = [...sums].filter(([, sum]) => sum[2] > 30).map(([tag, [x, y, count]]) => [tag, x / count, y / count]);
    overlay.getContext("2d").putImageData(image, 0, 0);
  }

  // Canvas pixels for each voxel across and down, and where the picture's corner lies.
  function placement({ axes, canvas }) {
    const sides = axes.slice(0, 2), mm = sides.map(axis => Math.abs(stack.step[axis])), room = [canvas.width, canvas.height];
    const fit = zoom * Math.min(...sides.map((axis, n) => room[n] / (stack.size[axis] * mm[n])));
    const scale = mm.map(each => each * fit);
    return { scale, corner: sides.map((axis, n) => room[n] / 2 - scale[n] * inPicture(axis, middle[axis])) };
  }
  const inPicture = (axis, along) => axis === 2 ? stack.size[2] - 0.5 - along : along + 0.5;

  function draw(view) {
    const { axes, canvas, picture, slider } = view, pen = canvas.getContext("2d"), unit = canvas.width / canvas.clientWidth || 1;
    if (view.shown !== cursor[axes[2]]) paint(view);
    const { scale, corner } = placement(view), onCanvas = place => place.map((along, n) => corner[n] + scale[n] * along);
    const covered = String([cursor[axes[2]], scale, corner]);
    if (view.covered !== covered) paintOverlay(view, { scale, corner });
    view.covered = covered;
    pen.fillStyle = "black";
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.drawImage(picture, ...corner, picture.width * scale[0], picture.height * scale[1]);
    pen.drawImage(view.overlay, 0, 0, canvas.width, canvas.height);
    const [x, y] = onCanvas(axes.slice(0, 2).map(axis => inPicture(axis, cursor[axis]))), gap = 12 * unit;
    Object.assign(pen, { strokeStyle: "#7dff9b99", lineWidth: unit, textAlign: "center", textBaseline: "middle" });
    pen.stroke(new Path2D(`M0 ${y}H${x - gap}M${x + gap} ${y}H${canvas.width}M${x} 0V${y - gap}M${x} ${y + gap}V${canvas.height}`));
    Object.assign(pen, { fillStyle: "white", strokeStyle: "black", lineWidth: 3 * unit, font: `600 ${13 * unit}px system-ui` });
    const write = (text, at) => { pen.strokeText(text, ...at); pen.fillText(text, ...at); };
    for (const [tag, ...place] of view.tags) write(tag, place);
    const barMm = zoom > 2.5 ? 10 : 50, bar = barMm * scale[0] / Math.abs(stack.step[axes[0]]), foot = canvas.height - 8 * unit;
    pen.fillRect(8 * unit, foot, bar, 2 * unit);
    write(`${barMm} mm`, [8 * unit + bar / 2, foot - 9 * unit]);
    slider.value = cursor[axes[2]];
  }

  // `stale` names what must be painted again even if the slices stay.
  function update(...stale) {
    if (!stack) return;
    cursor = cursor.map((along, axis) => clamp(Math.round(along), 0, stack.size[axis] - 1));
    middle = middle.map((along, axis) => {
      const half = stack.size[axis] / 2 / zoom;
      return clamp(along, half - 0.5, stack.size[axis] - half - 0.5);
    });
    for (const view of views) {
      for (const name of stale) view[name] = null;
      draw(view);
    }
    const place = stack.toMm(cursor), index = stack.indexOf(cursor), { stored, grey } = stack;
    const hu = Math.round(stored[0] + grey[index] * (stored[1] - stored[0]) / 255);
    const density = `${grey[index] === 0 ? "under" : grey[index] === 255 ? "over" : "about"} ${hu} HU`;
    byId("readout").textContent = [`R,A,S ${place.map(mm => mm.toFixed(1))} mm`, density, ...describe(index)].join(" · ");
    byId("window-values").textContent = `${byId("window-level").value} / ${byId("window-width").value} HU`;
    onMove(place);
  }

  function zoomBy(factor) {
    const before = zoom;
    zoom = clamp(zoom * factor, 1, MAX_ZOOM);
    middle = middle.map((along, axis) => cursor[axis] + (along - cursor[axis]) * before / zoom);
  }

  for (const view of views) {
    const { axes, canvas, slider } = view, touches = new Map(), signs = [1, axes[1] === 2 ? -1 : 1];
    const voxelsFor = pixels => pixels.map((each, n) => signs[n] * each * canvas.width / canvas.clientWidth / placement(view).scale[n]);
    const pan = pixels => voxelsFor(pixels).forEach((along, n) => middle[axes[n]] -= along);
    const pointAt = ({ offsetX, offsetY }) => voxelsFor([offsetX - canvas.clientWidth / 2, offsetY - canvas.clientHeight / 2])
      .forEach((along, n) => cursor[axes[n]] = middle[axes[n]] + along);
    const on = (kind, react) => canvas.addEventListener(kind, event => {
      if (stack && react(event) !== false) { event.preventDefault(); update(); }
    }, { passive: false });
    let isTap = false, swiped = 0;
    on("pointerdown", event => {
      canvas.setPointerCapture(event.pointerId);
      canvas.focus({ preventScroll: true });
      touches.set(event.pointerId, [event.clientX, event.clientY]);
      [isTap, swiped] = [touches.size === 1, 0];
      if (event.pointerType !== "touch" && !event.button && !event.shiftKey) pointAt(event);
    });
    on("pointermove", event => {
      const before = touches.get(event.pointerId), now = [event.clientX, event.clientY];
      if (!before) return false;
      const moved = [now[0] - before[0], now[1] - before[1]], other = [...touches].find(([id]) => id !== event.pointerId)?.[1];
      touches.set(event.pointerId, now);
      if (other) {
        const apart = ([x, y]) => Math.hypot(x - other[0], y - other[1]) + 1;
        zoomBy(apart(now) / apart(before));
        pan(moved.map(each => each / 2));
      } else if (event.pointerType === "touch") {
        const steps = Math.trunc((swiped += moved[0] - moved[1]) / 8);
        cursor[axes[2]] += steps;
        swiped -= 8 * steps;
        isTap &&= !steps;
      } else if (event.shiftKey || event.buttons > 1) pan(moved);
      else pointAt(event);
    });
    on("pointerup", event => { if (touches.delete(event.pointerId) && isTap && event.pointerType === "touch") pointAt(event); });
    on("pointercancel", event => { touches.delete(event.pointerId); });
    on("contextmenu", () => {});
    on("wheel", event => {
      if (event.ctrlKey) zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 100));
      else cursor[axes[2]] -= Math.sign(event.deltaY);
    });
    on("keydown", event => {
      const [side, sign] = {
        ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, -signs[1]], ArrowDown: [1, signs[1]], PageUp: [2, 1], PageDown: [2, -1],
      }[event.key] ?? [];
      if (event.ctrlKey || event.metaKey || event.altKey) return false;
      if (sign) (event.shiftKey && side < 2 ? middle : cursor)[axes[side]] += sign * (event.shiftKey ? 10 : 1);
      else if ("+=-".includes(event.key)) zoomBy(event.key === "-" ? 0.8 : 1.25);
      else return false;
    });
    slider.addEventListener("input", () => { cursor[axes[2]] = +slider.value; update(); });
    // The stage always has the canvas's proportions, so the picture stays true at any size, and on paper.
    new ResizeObserver(() => {
      canvas.width = Math.max(Math.round(canvas.clientWidth * devicePixelRatio / 4), 120) * 4;
      canvas.height = canvas.width * 3 / 4;
      if (stack) draw(view);
    }).observe(canvas);
  }
  for (const id of ["window-level", "window-width", "overlay"]) byId(id).addEventListener("input", () => update("shown", "covered"));
  addEventListener("pageshow", () => update("shown", "covered"));

  return {
    open(next) {
      [stack, overlays, zoom] = [next, [], 1];
      if (!stack) return;
      for (const view of views) [view.slider.max, view.shown] = [stack.size[view.axes[2]] - 1, null];
      Object.assign(byId("window-level"), { min: Math.round(stack.stored[0]), max: Math.round(stack.stored[1]) });
      byId("window-level").value = (stack.window[0] + stack.window[1]) / 2;
      byId("window-width").value = stack.window[1] - stack.window[0];
    },
    goTo(place, newZoom = zoom) {
      [cursor, zoom] = [stack.toVoxel(place), newZoom];
      middle = [...cursor];
      update();
    },
    // Each overlay is a layer's name and a style for each label: its colour, the opacities of its fill, edge and
    // hatching, and a tag to write on it. No edge is drawn between labels whose styles have the same key.
    show(layers) {
      overlays = layers.filter(([, styles]) => styles.some(Boolean)).map(([name, styles]) => {
        const known = [undefined], keys = new Uint16Array(1 << 16);
        styles.forEach((style, label) => {
          if (style && !known.includes(style.key)) known.push(style.key);
          keys[label] = known.indexOf(style?.key);
        });
        return { labels: stack.layers[name], styles, keys };
      });
      update("covered");
    },
  };
}
