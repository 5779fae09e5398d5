// The CT in three planes, as radiologists lay them out.
async function sliceView(markSlice) {
  const { size, first, step, start, pictures, starts, numbers } = data.slices;
  const strides = [1, size[0], size[0] * size[1]];
  const grey = new Uint8Array(strides[2] * size[2]), labels = new Uint8Array(grey.length);
  const runs = unpack(starts, Uint32Array), isEnvelope = [];
  unpack(numbers, Uint8Array).forEach((number, n) => labels.fill(number, runs[n], runs[n + 1]));
  for (const { number, envelope } of Object.values(data.parts)) isEnvelope[number] = envelope;

  const sheet = document.createElement("canvas"), pad = sheet.getContext("2d", { willReadFrequently: true });
  [sheet.width, sheet.height] = size;
  await Promise.all(pictures.map((text, z) => new Promise(done => {
    const picture = new Image();
    picture.onload = () => {
      pad.drawImage(picture, 0, 0);
      const pixels = pad.getImageData(0, 0, size[0], size[1]).data;
      for (let n = 0; n < strides[2]; n++) grey[z * strides[2] + n] = pixels[4 * n];
      done();
    };
    picture.src = `data:image/jpeg;base64,${text}`;
  })));

  // The axes that run right, down and through, and the letters for left, right, top and bottom.
  const planes = { Axial: [0, 1, 2, "RLAP"], Coronal: [0, 2, 1, "RLSI"], Sagittal: [1, 2, 0, "APSI"] };
  const positions = [size[0] >> 1, size[1] >> 1, start];
  const canvas = byId("slice"), pen = canvas.getContext("2d"), slider = byId("position");
  let plane;

  function draw() {
    const [across, down, through] = plane, [width, height] = [size[across], size[down]];
    const rowStep = down === 2 ? -strides[2] : strides[down];
    const corner = positions[through] * strides[through] + (down === 2 ? (height - 1) * strides[2] : 0);
    const colours = [];
    for (const [name, { colour, number }] of Object.entries(data.parts))
      if (byId("overlay").checked && isShown(name)) colours[number] = colour;
    const image = new ImageData(width, height);
    for (let y = 0, n = 0; y < height; y++) for (let x = 0; x < width; x++, n += 4) {
      const at = corner + y * rowStep + x * strides[across], label = labels[at];
      // An envelope is only outlined, and not around what it holds.
      const isEdge = label && [rowStep, -rowStep, strides[across], -strides[across]].some(
        offset => isEnvelope[label] ? !labels[at + offset] : labels[at + offset] !== label);
      const share = !colours[label] ? 0 : isEdge ? 0.85 : isEnvelope[label] ? 0 : 0.35;
      for (let c = 0; c < 3; c++) image.data[n + c] = grey[at] * (1 - share) + (share && colours[label][c] * share);
      image.data[n + 3] = 255;
    }
    [sheet.width, sheet.height] = [width, height];
    pad.putImageData(image, 0, 0);

    fitCanvas(canvas);
    const [wide, tall] = [width * Math.abs(step[across]), height * Math.abs(step[down])];
    const scale = Math.min(canvas.width / wide, canvas.height / tall), unit = devicePixelRatio;
    pen.imageSmoothingQuality = "high";
    pen.drawImage(sheet, (canvas.width - wide * scale) / 2, (canvas.height - tall * scale) / 2, wide * scale, tall * scale);
    Object.assign(pen, { fillStyle: "#f5d98a", font: `${12 * unit}px system-ui`, shadowColor: "black", shadowBlur: 4 });
    pen.fillRect(14 * unit, canvas.height - 14 * unit, 50 * scale, 2 * unit);
    pen.fillText("5 cm", 14 * unit, canvas.height - 20 * unit);

    const millimetres = first[through] + positions[through] * step[through];
    slider.max = size[through] - 1;
    slider.value = positions[through];
    byId("where").value = `${["RL", "AP", "SI"][through][+(millimetres < 0)]} ${Math.abs(millimetres).toFixed(1)} mm`;
    markSlice(through, millimetres);
  }

  function moveTo(position) {
    positions[plane[2]] = Math.min(Math.max(position, 0), size[plane[2]] - 1);
    draw();
  }
  for (const button of byId("planes").querySelectorAll("button")) button.onclick = () => {
    plane = planes[button.textContent];
    byId("stack").querySelectorAll("b").forEach((mark, n) => mark.textContent = plane[3][n]);
    press(byId("planes"), button);
    draw();
  };
  slider.oninput = () => moveTo(+slider.value);
  canvas.onwheel = event => {
    event.preventDefault();
    moveTo(positions[plane[2]] - Math.sign(event.deltaY));
  };
  addEventListener("change", draw);
  addEventListener("resize", draw);
  byId("planes").firstElementChild.click();
}
