// The anatomy in 3D, drawn by three.js. `onPick(place, branch)` hears of a click. Returns null without WebGL.
function modelView(surfaces, stack, onPick) {
  const canvas = byId("model"), { Vector3, BufferAttribute, BufferGeometry } = THREE;
  const context = canvas.getContext("webgl2", { alpha: true, antialias: true, preserveDrawingBuffer: true });
  if (!context) return null;
  const renderer = new THREE.WebGLRenderer({ canvas, context, alpha: true }), scene = new THREE.Scene();

  const meshes = surfaces.map(surface => {
    const places = Float32Array.from(surface.vertices, (along, n) => surface.origin[n % 3] + along * surface.unit);
    const geometry = new BufferGeometry().setIndex(new BufferAttribute(surface.faces, 1));
    geometry.setAttribute("position", new BufferAttribute(places, 3)).computeVertexNormals();
    geometry.setAttribute("color", new BufferAttribute(new Uint8Array(places.length), 3, true));
    const glass = surface.thing ? {} : { transparent: true, opacity: 0.28, depthWrite: false };
    const mesh = new THREE.Mesh(geometry, new THREE.MeshPhongMaterial({ vertexColors: !surface.thing, shininess: 40, ...glass }));
    scene.add(Object.assign(mesh, { userData: surface }));
    return mesh;
  });
  const box = new THREE.Box3().setFromObject(scene), centre = box.getCenter(new Vector3());
  const reach = 0.54 * Math.max(...box.getSize(new Vector3()).multiply(new Vector3(0.8, 1, 1)).toArray());
  const camera = new THREE.OrthographicCamera(-reach * 4 / 3, reach * 4 / 3, reach, -reach, 1, 12 * reach);
  const lamp = new THREE.DirectionalLight(0xffffff, 0.6);
  lamp.position.set(-0.35, 0.45, 0.82);
  scene.add(camera.add(lamp, lamp.target), new THREE.AmbientLight(0xffffff, 0.5));

  // Dots on the walls between cells. Those between a removed and a kept one show the cut.
  const walls = [], dots = [], cells = stack.layers.cells, gaps = stack.step.map(mm => Math.max(Math.round(2 / Math.abs(mm)), 1));
  for (let z = 0; z < stack.size[2] - gaps[2]; z += gaps[2])
    for (let y = 0; y < stack.size[1] - gaps[1]; y += gaps[1])
      for (let x = 0, index = stack.indexOf([0, y, z]); x < stack.size[0] - gaps[0]; x += gaps[0], index += gaps[0])
        for (let axis = 0; axis < 3 && cells[index]; axis++) {
          const other = cells[index + gaps[axis] * stack.strides[axis]];
          if (!other || other === cells[index]) continue;
          walls.push(cells[index], other);
          dots.push(...stack.toMm([x, y, z].map((along, n) => along + (n === axis) * gaps[n] / 2)));
        }
  const cut = new THREE.Points(
    new BufferGeometry().setAttribute("position", new THREE.Float32BufferAttribute(dots, 3)),
    new THREE.PointsMaterial({ color: 0x5a0f0a, sizeAttenuation: false, transparent: true, opacity: 0.55 }),
  );
  cut.geometry.setIndex(new BufferAttribute(new Uint32Array(walls.length / 2), 1));
  const crosshair = new THREE.LineSegments(
    new BufferGeometry().setFromPoints([0, 1, 2].flatMap(axis => [-9, 9].map(end => new Vector3().setComponent(axis, end)))),
    new THREE.LineBasicMaterial({ color: 0x007a29, depthTest: false, transparent: true }),
  );
  scene.add(cut, crosshair);

  const controls = new THREE.TrackballControls(camera, canvas);
  Object.assign(controls, { staticMoving: true, rotateSpeed: 2.5, panSpeed: 0.9, keys: [] });
  let tags = [], isQueued = false;
  const redraw = () => {
    if (!isQueued) requestAnimationFrame(render);
    isQueued = true;
  };
  function render() {
    controls.update();
    camera.zoom = clamp(camera.zoom, 0.5, 12);
    camera.updateProjectionMatrix();
    renderer.render(scene, camera);
    isQueued = false;
    // Each side is named by all the directions that it faces, so that no two names can meet.
    const [right, up] = [0, 1].map(column => new Vector3().setFromMatrixColumn(camera.matrixWorld, column));
    [right.clone().negate(), right, up, up.clone().negate()].forEach((way, side) => {
      const parts = way.toArray().map((part, axis) => [Math.abs(part), ["LR", "PA", "IS"][axis][+(part > 0)]]);
      const letters = parts.filter(([part]) => part > 0.38).sort((a, b) => b[0] - a[0]).map(([, letter]) => letter);
      byId("space").querySelector(`.side${side + 1}`).textContent = letters.join("");
    });
    const taken = [];
    for (const { element, at } of tags) {
      const { x, y } = new Vector3(...at).project(camera);
      element.hidden = Math.max(Math.abs(x), Math.abs(y)) > 0.88 || taken.some(([a, b]) => Math.abs(a - x) < 0.16 && Math.abs(b - y) < 0.1);
      if (!element.hidden) taken.push([x, y]);
      Object.assign(element.style, { left: `${50 + 50 * x}%`, top: `${50 - 50 * y}%` });
    }
  }

  function lookFrom(way) {
    controls.target.copy(centre);
    camera.position.set(...way).multiplyScalar(6 * reach).add(centre);
    camera.up.set(0, +!!way[2], +!way[2]);
    camera.zoom = 1;
    redraw();
  }
  for (const button of document.querySelectorAll("[data-from]"))
    button.addEventListener("click", () => lookFrom(JSON.parse(button.dataset.from)));

  function pick({ offsetX, offsetY }) {
    const ray = new THREE.Raycaster();
    ray.setFromCamera({ x: 2 * offsetX / canvas.clientWidth - 1, y: 1 - 2 * offsetY / canvas.clientHeight }, camera);
    const hits = ray.intersectObjects(meshes.filter(mesh => mesh.visible));
    const hit = hits.find(each => each.object.userData.thing) ?? hits[0];
    // A little below the surface, so that the crosshair lies within what was clicked.
    if (hit) onPick(hit.point.addScaledVector(hit.face.normal, -1).toArray(), hit.object.userData.branches[hit.face.a]);
  }
  let pressedAt = null;
  canvas.addEventListener("pointerdown", event => {
    controls.handleResize();
    pressedAt = event.isPrimary && !event.button ? [event.clientX, event.clientY] : null;
  }, true);
  canvas.addEventListener("pointermove", event => {
    if (pressedAt && Math.hypot(event.clientX - pressedAt[0], event.clientY - pressedAt[1]) > 5) pressedAt = null;
    if (event.buttons) { queueMicrotask(() => controls.update()); redraw(); }
  });
  canvas.addEventListener("pointerup", event => { if (pressedAt) pick(event); else controls.update(); pressedAt = null; }, true);
  canvas.addEventListener("keydown", event => {
    const [column, sign] = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, 1], ArrowDown: [1, -1] }[event.key] ?? [];
    const side = n => new Vector3().setFromMatrixColumn(camera.matrixWorld, n);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (sign && event.shiftKey) {
      for (const place of [camera.position, controls.target]) place.addScaledVector(side(column), -sign * 10 / camera.zoom);
    } else if (sign) {
      const turn = new THREE.Quaternion().setFromAxisAngle(side(1 - column), (column ? sign : -sign) * Math.PI / 12);
      camera.position.sub(controls.target).applyQuaternion(turn).add(controls.target);
      camera.up.applyQuaternion(turn);
    } else if ("+=-".includes(event.key)) camera.zoom *= event.key === "-" ? 0.8 : 1.25;
    else if (event.key === "Enter") pick({ offsetX: canvas.clientWidth / 2, offsetY: canvas.clientHeight / 2 });
    else return;
    event.preventDefault();
    controls.update();
    camera.updateMatrixWorld();
    redraw();
  });
  for (const kind of ["wheel", "webglcontextrestored"]) canvas.addEventListener(kind, redraw, { passive: true });
  new ResizeObserver(() => {
    const quarter = Math.max(Math.round(canvas.clientWidth * devicePixelRatio / 4), 180);
    renderer.setSize(4 * quarter, 3 * quarter, false);
    cut.material.size = quarter / 110;
    render();
  }).observe(canvas);
  lookFrom([0, 1, 0]);
  byId("preview").remove();

  return {
    moveCrosshair(place) {
      crosshair.position.set(...place);
      redraw();
    },
    // `coloursOf(thing)` gives its colour or, for the envelope, one for each cell. A falsy answer hides the surface.
    show(coloursOf, removed, labels) {
      for (const mesh of meshes) {
        const colours = coloursOf(mesh.userData.thing), { color } = mesh.geometry.attributes;
        mesh.visible = !!colours;
        if (!colours) continue;
        if (mesh.userData.thing) mesh.material.color.fromArray(colours.map(each => each / 255));
        else mesh.userData.cells.forEach((cell, vertex) => colours[cell].forEach((each, n) => color.array[3 * vertex + n] = each));
        color.needsUpdate = !mesh.userData.thing;
      }
      let count = 0;
      for (let n = 0; n < walls.length / 2; n++)
        if (removed[walls[2 * n]] !== removed[walls[2 * n + 1]]) cut.geometry.index.array[count++] = n;
      cut.geometry.index.needsUpdate = true;
      cut.geometry.setDrawRange(0, count);
      tags = labels.map(({ tag, at }) => ({ at, element: Object.assign(document.createElement("b"), { textContent: tag }) }));
      byId("tags").replaceChildren(...tags.map(each => each.element));
      redraw();
    },
  };
}
