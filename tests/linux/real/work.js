// Buffers, a worker thread, and a WebAssembly trap, which V8 catches with its own SIGSEGV handler.
const { Worker, isMainThread, parentPort } = require("node:worker_threads");
const zlib = require("node:zlib");

function roundTrip() {
  let total = 0;
  for (let size = 1; size < 3e6; size = Math.ceil(size * 1.3)) {
    total += zlib.inflateSync(zlib.deflateSync(Buffer.alloc(size, `text ${size}`))).length;
  }
  return total;
}

function readPastWasmMemory() {
  // (module (memory 1) (func (export "f") (result i32) (i32.load (i32.const 100000))))
  const sections = ["0061736d01000000", "0105016000017f", "03020100", "0503010001", "07050101660000", "0a0b01090041a08d062802000b"];
  const { f } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(sections.join(""), "hex"))).exports;
  try {
    return f();
  } catch (error) {
    return error.message;
  }
}

if (isMainThread) {
  new Worker(__filename).on("message", (total) => console.log(total, roundTrip(), readPastWasmMemory()));
} else {
  parentPort.postMessage(roundTrip());
}
