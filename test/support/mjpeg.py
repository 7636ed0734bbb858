"""A network camera."""

import socket
import threading
import time
from contextlib import suppress

import cv2
import numpy as np


class Stream:
    """An MJPEG camera on loopback. The grey level of its frames' lower part counts up."""

    def __init__(self):
        self._server, self.level, self.plugged = socket.create_server(("127.0.0.1", 0)), 0, True
        self.size = (120, 160, 3)
        self.url = f"http://user:hunter2@127.0.0.1:{self._server.getsockname()[1]}/video.mjpg"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._server.accept()[0]], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError), connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n")
            while self.plugged:
                self.level = (self.level + 1) % 256
                frame = np.full(self.size, self.level, np.uint8)
                frame[: len(frame) // 4] = 255  # two bands, so that it is never dark or blank
                frame[: len(frame) // 8] = 0
                jpeg = cv2.imencode(".jpg", frame)[1].tobytes()
                connection.sendall(
                    b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )
                time.sleep(1 / 30)

    def close(self):
        self.plugged = False
        self._server.close()
