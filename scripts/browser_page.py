"""The Windows side of browser.py: a Chromium window that builds and tears down a large DOM on request.

Its argument is the version of Qt. It prints "ready PID RENDERER-PID".
For each line of input it works, and prints "done CHECKSUM SECONDS".
"""

# mypy: disable-error-code="import-not-found"
import os
import sys
import time

if sys.argv[1] == "6":
    from PyQt6.QtCore import QEventLoop
    from PyQt6.QtWebEngineWidgets import QWebEngineView
    from PyQt6.QtWidgets import QApplication

    # Qt 6's windows need parts of WinRT that Wine lacks.
    PLATFORM = "offscreen"
    os.environ["QT_QUICK_BACKEND"] = "software"
else:
    from PyQt5.QtCore import QEventLoop
    from PyQt5.QtWebEngineWidgets import QWebEngineView
    from PyQt5.QtWidgets import QApplication

    PLATFORM = "windows"

WORK = """(() => {
  let sum = 0;
  for (let round = 0; round < 4; ++round) {
    const table = document.body.appendChild(document.createElement("table"));
    for (let row = 0; row < 1000; ++row) {
      const line = table.insertRow();
      for (let column = 0; column < 8; ++column) {
        const value = row * column + round;
        line.insertCell().innerHTML = `<a href="#${row}" style="color:#${100 + column}">${value}</a>`;
      }
    }
    if (table.offsetHeight == 0) return -1;
    for (const link of table.querySelectorAll("a")) sum += Number(link.textContent);
    table.remove();
  }
  return sum;
})()"""


def work(view: QWebEngineView) -> str:
    loop = QEventLoop()
    results: list[float] = []

    def finish(result: float) -> None:
        results.append(result)
        loop.quit()

    start = time.perf_counter()
    view.page().runJavaScript(WORK, finish)
    loop.exec()
    return f"done {results[0]:.0f} {time.perf_counter() - start:.3f}"


def main() -> None:
    application = QApplication(
        ["browser", "-platform", PLATFORM, "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    )
    view = QWebEngineView()
    view.page().renderProcessTerminated.connect(lambda *_: os._exit(70))
    loop = QEventLoop()
    view.loadFinished.connect(loop.quit)
    view.setHtml("<body></body>")
    view.show()
    loop.exec()
    print("ready", os.getpid(), view.page().renderProcessPid(), flush=True)
    for _ in sys.stdin:
        print(work(view), flush=True)
    view.page().renderProcessTerminated.disconnect()
    view.close()
    del view
    application.processEvents()


if __name__ == "__main__":
    main()
