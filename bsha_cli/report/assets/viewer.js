"use strict";
const STEPS = 254;

async function unpack(text, Type) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Type(await new Response(stream).arrayBuffer());
}

async function unpackDifferences(text) {
  const values = await unpack(text, Int32Array);
  for (let i = 1; i < values.length; i++) values[i] += values[i - 1];
  return values;
}

function add(parent, tag, text = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });
}

// A view has a size in pixels and on screen, and says which voxel lies at a pixel and how it is lit.
async function sliceViews(data, state) {
  const { shape, spacing } = data.lattice;
  const voxel = await unpackDifferences(data.lattice.voxel);
  const first = voxel.indexOf(data.start);
  const cursor = [Math.floor(first / shape[1] / shape[2]), Math.floor(first / shape[2]) % shape[1], first % shape[2]];
  const zoom = 300 / Math.max(...shape.map((side, axis) => side * spacing[axis]));
  const planes = [[1, 2, "Sagittal, front on the right"], [0, 2, "Coronal, left on the left"], [0, 1, "Axial, left on the left"]];
  return planes.map(([across, up, title]) => {
    const place = (column, row) => Object.assign([...cursor], { [across]: column, [up]: shape[up] - 1 - row });
    return {
      title,
      pixels: [shape[across], shape[up]],
      screen: [across, up].map((axis) => Math.ceil(shape[axis] * spacing[axis] * zoom)),
      voxel(column, row) {
        const [i, j, k] = place(column, row);
        return voxel[(i * shape[1] + j) * shape[2] + k];
      },
      light: (column, row, v) => 1 - 0.025 * ((state.region[v] * 7) % 5),
      move: (column, row) => Object.assign(cursor, place(column, row)),
      mark: () => [cursor[across], shape[up] - 1 - cursor[up]],
    };
  });
}

function surfaceViews(data, state) {
  return Promise.all(data.views.map(async (view) => {
    const [voxel, light] = [await unpackDifferences(view.voxel), await unpack(view.light, Uint8Array)];
    const [height, width] = view.shape;
    return {
      title: view.title,
      pixels: [width, height],
      screen: [width, height],
      voxel: (column, row) => voxel[row * width + column],
      light: (column, row) => light[row * width + column] / 255,
      move() {},
      mark() {
        const found = state.voxel < 0 ? -1 : voxel.indexOf(state.voxel);
        return found < 0 ? null : [found % width, Math.floor(found / width)];
      },
    };
  }));
}

function paint(view, layer, masked, data) {
  const [width, height] = view.pixels;
  const picture = new ImageData(width, height);
  for (let row = 0; row < height; row++) {
    for (let column = 0; column < width; column++) {
      const v = view.voxel(column, row);
      if (v < 0) continue;
      const hidden = !(layer.values[v] || layer.low) || layer.values[v] > STEPS || (masked && !layer.selected[v]);
      const colour = hidden ? Array(3).fill(data.ground) : layer.colours[layer.values[v]];
      const light = data.lattice && !hidden ? 1 : view.light(column, row, v);
      picture.data.set([...colour.map((channel) => channel * light), 255], 4 * (row * width + column));
    }
  }
  const small = Object.assign(document.createElement("canvas"), { width, height });
  small.getContext("2d").putImageData(picture, 0, 0);
  const context = view.canvas.getContext("2d");
  context.clearRect(0, 0, ...view.screen);
  context.imageSmoothingEnabled = false;
  context.drawImage(small, 0, 0, ...view.screen);
  const mark = view.mark();
  if (!mark) return;
  const [x, y] = mark.map((place, axis) => ((place + 0.5) * view.screen[axis]) / view.pixels[axis]);
  context.fillStyle = "#0a84ff";
  for (const gap of [-18, 6]) {
    context.fillRect(x + gap, y - 1, 12, 2);
    context.fillRect(x - 1, y + gap, 2, 12);
  }
}

function readOut(box, data, state) {
  const v = state.voxel;
  box.replaceChildren();
  if (v < 0) return add(box, "b", "Outside the analysis.");
  const position = [0, 1, 2].map((axis) => state.coordinates[axis * state.region.length + v]);
  add(box, "b", `${data.regions[state.region[v]]} at (${position.join(", ")})`);
  const lines = new Map();
  for (const layer of data.layers) {
    if (layer.values[v] > STEPS) continue;
    if (!lines.has(layer.method)) lines.set(layer.method, [layer.selected[v] ? "selected" : "not selected"]);
    const capped = layer.open && layer.values[v] === STEPS ? "≥ " : "";
    const value = (layer.low + (layer.values[v] / STEPS) * (layer.top - layer.low)).toFixed(Math.max(0, 2 - Math.ceil(Math.log10(layer.top))));
    lines.get(layer.method).push(`${layer.name} ${capped}${value}`);
  }
  for (const [method, parts] of lines) add(box, "div", `${method}: ${parts.join(", ").replace(", to ", " to ")}`);
}

async function start(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const [menu, masked] = [root.querySelector("select"), root.querySelector("input")];
  const state = { voxel: data.start, region: await unpack(data.region, Uint32Array), coordinates: await unpack(data.coordinates, Int16Array) };
  for (const [number, layer] of data.layers.entries()) {
    layer.values = await unpack(layer.values, Uint8Array);
    layer.colours = data.colours[+(layer.low < 0)];
    layer.selected &&= await unpack(layer.selected, Uint8Array);
    if (layer.selected) add(menu, "option", `${layer.method}: ${layer.name}`).value = number;
  }
  const views = await (data.lattice ? sliceViews : surfaceViews)(data, state);
  const draw = () => {
    const layer = data.layers[menu.value];
    const scale = Uint8ClampedArray.from(layer.colours.flatMap((colour) => [...colour, 255]));
    root.querySelector(".scale canvas").getContext("2d").putImageData(new ImageData(scale, STEPS + 1), 0, 0);
    root.querySelectorAll(".scale span").forEach((end, side) => (end.textContent = side ? layer.top : layer.low));
    for (const view of views) paint(view, layer, masked.checked, data);
    readOut(root.querySelector(".readout"), data, state);
  };
  for (const view of views) {
    const figure = add(root.querySelector(".views"), "figure");
    view.canvas = Object.assign(add(figure, "canvas"), { width: view.screen[0], height: view.screen[1] });
    add(figure, "figcaption", view.title);
    view.canvas.onclick = (event) => {
      const [column, row] = [event.offsetX, event.offsetY].map((place, axis) =>
        Math.max(0, Math.min(view.pixels[axis] - 1, Math.floor((place * view.pixels[axis]) / view.screen[axis]))));
      state.voxel = view.voxel(column, row);
      view.move(column, row);
      draw();
    };
  }
  masked.checked = data.masked;
  menu.onchange = masked.onchange = draw;
  draw();
}

document.querySelectorAll(".viewer").forEach(start);
