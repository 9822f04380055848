// What call.c does, through the ES module `model.mjs` in the working folder.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const ARRAYS = {
  bool: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  float16: Uint16Array, bfloat16: Uint16Array, float32: Float32Array, float64: Float64Array,
  complex64: Float32Array, complex128: Float64Array,
};

const { load, manifest } = await import(pathToFileURL("model.mjs"));
const model = await load();
const requests = readFileSync(process.argv[2]);
let at = 0;
const take = (bytes) => Uint8Array.from(requests.subarray(at, (at += bytes))).buffer;
const next = () => Number(new BigInt64Array(take(8))[0]);
const several = (count) => Array.from({ length: count }, next);

const results = [];
for (let count = next(); count > 0; --count) {
  several(several(3)[0]);
  const inputs = manifest.inputs.map(({ name, dtype }) => {
    const shape = several(next());
    return [name, { shape, data: new ARRAYS[dtype](take(several(2)[1])) }];
  });
  const rooms = manifest.outputs.map(() => new Uint8Array(several(2)[1]));
  const outputs = model.run(Object.fromEntries(inputs));
  manifest.outputs.forEach(({ name }, i) => {
    const { data, shape } = outputs[name];
    if (next() > 0) results.push(new Uint8Array(BigInt64Array.from(shape, BigInt).buffer));
    rooms[i].set(new Uint8Array(data.buffer));
    results.push(rooms[i]);
  });
}
writeFileSync(process.argv[3], Buffer.concat(results));
