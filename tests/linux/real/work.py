"""Objects of many sizes, C extensions, threads, fork and exec."""

import hashlib
import json
import lzma
import multiprocessing
import subprocess
from concurrent.futures import ThreadPoolExecutor


def digest(seed):
    records = [{"id": n, "text": str(n * seed) * (n % 50), "list": list(range(n % 9))} for n in range(3000)]
    packed = lzma.compress(json.dumps(records).encode(), preset=0)
    assert json.loads(lzma.decompress(packed)) == records
    return hashlib.sha256(packed).hexdigest()


with ThreadPoolExecutor(3) as threads:
    print(list(threads.map(digest, range(3))))
with multiprocessing.get_context("fork").Pool(2) as processes:
    print(processes.map(digest, range(3, 5)))
print(subprocess.check_output(["sort"], input=b"b\na\n"))
