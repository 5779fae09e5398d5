// The surfaces in 3D. Without WebGL the still picture stays.
function modelView() {
  const canvas = byId("model"), gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true });
  if (!gl) {
    byId("views").style.visibility = "hidden";
    byId("hint").textContent = "This browser has no WebGL, so the picture cannot be turned.";
    return { markSlice() {} };
  }
  byId("preview").remove();

  const program = gl.createProgram();
  const sources = [[gl.VERTEX_SHADER, `
    layout(location = 0) in vec3 vertex;
    layout(location = 1) in vec3 normal;
    uniform mat3 turn;
    uniform vec3 middle, scale;
    out vec3 place, facing;
    out float nearness;
    void main() {
      place = vertex;
      facing = normal * turn;
      gl_Position = vec4((vertex - middle) * turn * scale, 1);
      nearness = -gl_Position.z;
    }`], [gl.FRAGMENT_SHADER, `
    in vec3 place, facing;
    in float nearness;
    uniform vec3 colour;
    uniform vec4 plane;
    uniform bool glass;
    out vec4 result;
    void main() {
      vec3 n = normalize(facing);
      float lit = max(dot(n, vec3(-0.35, 0.45, 0.82)), 0.0), rim = 1.0 - abs(n.z);
      float shine = pow(max(dot(n, vec3(-0.183, 0.236, 0.954)), 0.0), 50.0);
      float height = dot(plane, vec4(place, 1));
      float line = 1.0 - smoothstep(0.4, 1.2, abs(height) / max(fwidth(height), 1e-4));
      vec3 shade = colour * (0.28 + 0.72 * lit + 0.15 * rim * rim) * (0.95 + 0.4 * nearness) + 0.3 * shine;
      float opacity = glass ? 0.07 + 0.38 * rim * rim : 1.0;
      if (glass) shade = colour * (0.75 + 0.35 * lit);
      result = mix(vec4(shade * opacity, opacity), vec4(0.96, 0.85, 0.54, 1), line * (gl_FrontFacing ? 0.8 : 0.3));
    }`]];
  for (const [kind, source] of sources) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, `#version 300 es\nprecision highp float;${source}`);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  const uniform = name => gl.getUniformLocation(program, name);

  const upload = (target, array) => {
    gl.bindBuffer(target, gl.createBuffer());
    gl.bufferData(target, array, gl.STATIC_DRAW);
  };
  const surfaces = Object.entries(data.surfaces).map(([name, { vertices, normals, faces, wide }]) => {
    const arrays = gl.createVertexArray(), corners = unpack(faces, wide ? Uint32Array : Uint16Array);
    gl.bindVertexArray(arrays);
    [[unpack(vertices, Float32Array), gl.FLOAT], [unpack(normals, Int8Array), gl.BYTE]].forEach(([array, type], n) => {
      upload(gl.ARRAY_BUFFER, array);
      gl.enableVertexAttribArray(n);
      gl.vertexAttribPointer(n, 3, type, true, 0, 0);
    });
    upload(gl.ELEMENT_ARRAY_BUFFER, corners);
    return { name, arrays, count: corners.length, type: wide ? gl.UNSIGNED_INT : gl.UNSIGNED_SHORT };
  });

  const { size, first, step } = data.slices;
  const extent = size.map((count, axis) => count * Math.abs(step[axis]));
  gl.uniform3fv(uniform("middle"), size.map((count, axis) => first[axis] + step[axis] * (count - 1) / 2));
  const letters = ["R", "L", "A", "P", "S", "I"].map(letter => {
    const mark = byId("space").appendChild(document.createElement("b"));
    mark.textContent = letter;
    return mark;
  });
  let around = 0, above = 0, zoom = 1;

  function draw() {
    // In RAS, the directions that point right, up and at the viewer.
    const [sa, ca, sb, cb] = [Math.sin(around), Math.cos(around), Math.sin(above), Math.cos(above)];
    const turn = [[-ca, sa, 0], [-sa * sb, -ca * sb, cb], [sa * cb, ca * cb, sb]];
    const { width, height } = canvas, scale = 2 * zoom * Math.min(width, height) / Math.max(...extent);
    gl.viewport(0, 0, width, height);
    gl.uniformMatrix3fv(uniform("turn"), false, turn.flat());
    gl.uniform3f(uniform("scale"), scale / width, scale / height, -2 / Math.hypot(...extent));
    gl.enable(gl.DEPTH_TEST);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    gl.depthMask(true);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    for (const glass of [false, true]) {
      gl.depthMask(!glass);
      gl.uniform1i(uniform("glass"), glass);
      for (const { name, arrays, count, type } of surfaces) {
        if (glass !== data.parts[name].envelope || !isShown(name)) continue;
        gl.uniform3fv(uniform("colour"), data.parts[name].colour.map(value => value / 255));
        gl.bindVertexArray(arrays);
        gl.drawElements(gl.TRIANGLES, count, type, 0);
      }
    }
    letters.forEach((mark, n) => {
      const [x, y] = turn.map(direction => direction[n >> 1] * (n % 2 ? -1 : 1)), reach = Math.max(Math.abs(x), Math.abs(y));
      mark.hidden = Math.hypot(x, y) < 0.6;
      mark.style.left = `${50 + 47 * x / reach}%`;
      mark.style.top = `${50 - 47 * y / reach}%`;
    });
  }

  function turnBy(right, down) {
    around += right;
    above = Math.min(Math.max(above + down, -Math.PI / 2), Math.PI / 2);
    press(byId("views"), null);
    draw();
  }
  const views = { Front: [0, 0], Back: [2, 0], Right: [1, 0], Left: [-1, 0], Above: [0, 1], Below: [0, -1] };
  for (const button of byId("views").children) button.onclick = () => {
    [around, above] = views[button.textContent].map(quarters => quarters * Math.PI / 2);
    zoom = 1;
    press(byId("views"), button);
    draw();
  };
  let last = null;
  canvas.onpointerdown = event => { last = event; if (event.isTrusted) canvas.setPointerCapture(event.pointerId); };
  canvas.onpointerup = canvas.onpointercancel = () => last = null;
  canvas.onpointermove = event => {
    if (last?.pointerId !== event.pointerId) return;
    turnBy((event.clientX - last.clientX) / 150, (event.clientY - last.clientY) / 150);
    last = event;
  };
  canvas.onkeydown = event => {
    const by = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] }[event.key];
    if (by) { event.preventDefault(); turnBy(...by); }
  };
  canvas.onwheel = event => {
    event.preventDefault();
    zoom = Math.min(Math.max(zoom * 1.1 ** -Math.sign(event.deltaY), 0.6), 6);
    draw();
  };
  addEventListener("change", draw);
  addEventListener("resize", () => { fitCanvas(canvas); draw(); });
  fitCanvas(canvas);
  byId("views").firstElementChild.click();

  return {
    markSlice(axis, millimetres) {
      gl.uniform4fv(uniform("plane"), [...[0, 1, 2].map(each => +(each === axis)), -millimetres]);
      draw();
    },
  };
}
