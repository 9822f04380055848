// The model $NAME, compiled by tracefuse. It runs in browsers, in workers and in Node:
//
//   import { load } from "./$NAME.mjs";
//   const model = await load();
//   const outputs = model.run(inputs);
//
// $NAME.d.mts describes the inputs and the outputs.

export const manifest = $MANIFEST;

// The 16-bit floats are given as their bits, and a complex number as two elements.
const ARRAYS = $ARRAYS;

const product = (shape) => shape.reduce((a, b) => a * b, 1);
const partsOf = (port) => (port.dtype.startsWith("complex") ? 2 : 1);
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

// Bundlers must not look for Node's modules.
const fromNode = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

async function read(source) {
  source = await source;
  if (ArrayBuffer.isView(source)) return bytesOf(source);
  if (typeof source === "string" || source instanceof URL) {
    if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
      const path = /^file:/.test(source) ? new URL(source) : source;
      return (await fromNode("fs/promises")).readFile(path);
    }
    source = await fetch(source);
  }
  if (!source.arrayBuffer) return new Uint8Array(source);
  if (source.ok === false) throw new Error(`cannot fetch ${source.url}: status ${source.status}`);
  return new Uint8Array(await source.arrayBuffer());
}

// The shape of an input. A bare array will do if at most one of its dims varies.
function shapeOf(port, data, shape) {
  const fixed = port.shape.filter(Number.isInteger);
  if (shape) return [...shape];
  if (fixed.length + 1 < port.shape.length) {
    throw new TypeError(`several dims of '${port.name}' vary, so give it as { data, shape }`);
  }
  const size = data.length / partsOf(port) / (product(fixed) || 1);
  return port.shape.map((dim) => (Number.isInteger(dim) ? dim : size));
}

// Returns an input's array, and notes the sizes that its shape gives. The batch is noted as null.
function check(port, given, sizes) {
  const { data, shape: stated } = ArrayBuffer.isView(given) ? { data: given } : (given ?? {});
  const type = ARRAYS[port.dtype].name;
  if (data?.[Symbol.toStringTag] !== type) {
    throw new TypeError(`the input '${port.name}' must be a ${type}`);
  }
  const shape = shapeOf(port, data, stated);
  const fits = (dim, axis) => {
    const size = shape[axis];
    if (Number.isInteger(dim)) return size === dim;
    if (!sizes.has(dim)) sizes.set(dim, size);
    return Number.isInteger(size) && size >= 0 && size === sizes.get(dim);
  };
  if (
    shape.length !== port.shape.length ||
    !port.shape.every(fits) ||
    data.length !== product(shape) * partsOf(port)
  ) {
    const wanted = port.shape.map((dim) => dim ?? "batch");
    throw new RangeError(
      `the input '${port.name}' takes the shape [${wanted}], with one size for each name, ` +
        `but has ${data.length} elements${stated ? ` and the shape [${shape}]` : ""}`,
    );
  }
  return data;
}

class Model {
  #exports;
  #context;
  #buffers = []; // Calls use them again, so that memory does not grow.

  constructor(exports, weights) {
    this.#exports = exports;
    // The fields of $NAME_options, and then the place for the context.
    const words = new Uint32Array(11);
    if (weights) words.set([this.#put(this.#allocate(weights.length), weights), weights.length], 5);
    const options = this.#put(this.#allocate(words.byteLength), words);
    if (exports.$NAME_create_with(options, options + 40) !== 0) this.#fail();
    [this.#context] = this.#get(Uint32Array, options + 40, 1);
  }

  run(inputs, { entry: key, dims: givenDims = {} } = {}) {
    const entries = manifest.entries ?? [manifest];
    const index = key === undefined ? 0 : entries.findIndex(({ name }) => name === key);
    if (index < 0) throw new RangeError(`there is no entry '${key}'`);
    const { inputs: inPorts, outputs: outPorts, dims = [] } = entries[index];
    for (const key of Object.keys(inputs)) {
      if (!inPorts.some(({ name }) => name === key)) throw new RangeError(`there is no input '${key}'`);
    }
    const sizes = new Map(Object.entries(givenDims));
    const arrays = inPorts.map((port) => check(port, inputs[port.name], sizes));
    const dimSizes = dims.map(({ name }) => {
      if (!sizes.has(name)) throw new RangeError(`no input gives the size of '${name}', so pass it in dims`);
      return BigInt(sizes.get(name));
    });

    const largest = (port) => (port.max_shape ?? port.shape).map((dim) => dim ?? sizes.get(null));
    const lengthOf = (port, shape) => product(shape) * partsOf(port);
    let slot = 0;
    const room = (bytes) => this.#buffer(slot++, bytes);
    const roomFor = (port, least = 0) =>
      room(Math.max(lengthOf(port, largest(port)), least) * ARRAYS[port.dtype].BYTES_PER_ELEMENT);
    const table = (array) => this.#put(room(array.byteLength), array);
    const from = inPorts.map((port, i) => this.#put(roomFor(port, arrays[i].length), arrays[i]));
    const to = outPorts.map((port) => roomFor(port));
    const buffers = [table(Uint32Array.from(from)), table(Uint32Array.from(to))];

    const [c, context] = [this.#exports, this.#context];
    const dimTable = table(BigInt64Array.from(dimSizes));
    let status;
    if (manifest.dynamic_batch) status = c.$NAME_run_batch(context, sizes.get(null), ...buffers);
    else if (manifest.entries) status = c.$NAME_run_entry(context, index, dimTable, ...buffers);
    else if (dims.length > 0) status = c.$NAME_run_sized(context, dimTable, ...buffers);
    else status = c.$NAME_run(context, ...buffers);
    if (status !== 0) this.#fail();

    const results = outPorts.map((port, i) => {
      const shape = port.max_shape
        ? Array.from(this.#get(BigInt64Array, c.$NAME_output_shape(context, i), port.shape.length), Number)
        : largest(port);
      return [port.name, { data: this.#get(ARRAYS[port.dtype], to[i], lengthOf(port, shape)), shape }];
    });
    return Object.fromEntries(results);
  }

  reset() {
    this.#exports.$NAME_reset?.(this.#context);
  }

  getState() {
    const address = this.#buffer(0, manifest.state_bytes);
    this.#exports.$NAME_get_state?.(this.#context, address);
    return this.#get(Uint8Array, address, manifest.state_bytes);
  }

  setState(state) {
    if (state.byteLength !== manifest.state_bytes || !ArrayBuffer.isView(state)) {
      throw new RangeError(`the state is a Uint8Array of ${manifest.state_bytes} bytes`);
    }
    this.#exports.$NAME_set_state?.(this.#context, this.#put(this.#buffer(0, state.byteLength), state));
  }

  #allocate(bytes) {
    const address = bytes < 2 ** 31 ? this.#exports.aligned_alloc(64, bytes) : 0;
    if (address === 0) throw new RangeError(`not enough memory for ${bytes} bytes`);
    return address;
  }

  #buffer(slot, bytes) {
    if (!(this.#buffers[slot]?.bytes >= bytes)) {
      const address = this.#allocate(bytes);
      this.#exports.free(this.#buffers[slot]?.address ?? 0);
      this.#buffers[slot] = { address, bytes };
    }
    return this.#buffers[slot].address;
  }

  // These two copy, since a view would go dead when the memory grows.
  #put(address, array) {
    new Uint8Array(this.#exports.memory.buffer).set(bytesOf(array), address);
    return address;
  }

  #get(Type, address, length) {
    return new Type(this.#exports.memory.buffer, address, length).slice();
  }

  #fail() {
    const text = new Uint8Array(this.#exports.memory.buffer, this.#exports.$NAME_error(this.#context ?? 0));
    throw new Error(new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
  }
}

// What a model that prints, or that draws a seed, needs of its host.
async function host(memory) {
  const random = globalThis.crypto ?? (await fromNode("crypto")).webcrypto;
  const decoder = new TextDecoder();
  const unfinished = ["", "", ""];
  return {
    getentropy(address, bytes) {
      random.getRandomValues(new Uint8Array(memory().buffer, address, bytes));
      return 0;
    },
    write(stream, address, bytes) {
      const text = decoder.decode(new Uint8Array(memory().buffer, address, bytes), { stream: true });
      const file = globalThis.process?.[stream === 1 ? "stdout" : "stderr"];
      if (file) {
        file.write(text);
      } else {
        const lines = (unfinished[stream] + text).split("\n");
        unfinished[stream] = lines.pop();
        for (const line of lines) console.log(line);
      }
      return bytes;
    },
  };
}

export async function load({ wasm = new URL("$NAME.wasm", import.meta.url), weights } = {}) {
  const [code, weightBytes] = await Promise.all([
    wasm instanceof WebAssembly.Module ? wasm : read(wasm).then((bytes) => WebAssembly.compile(bytes)),
    manifest.weights_file && read(weights ?? new URL(manifest.weights_file, import.meta.url)),
  ]);
  const env = await host(() => exports.memory);
  const { exports } = await WebAssembly.instantiate(code, { env });
  return new Model(exports, weightBytes);
}
