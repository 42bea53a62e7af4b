import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from PIL import Image
from support import BIN_DIRECTORY, ToolTest, make_noise, upscale_nearest

PIXELS = make_noise(400, 300, 3)
MODEL = "nearest.octavo"


class FileHandlingTest(ToolTest):
    def setUp(self):
        super().setUp()
        Image.fromarray(PIXELS).save("in.png")

    def test_batch_continues_after_an_invalid_file(self):
        Image.fromarray(PIXELS).save("second.JPG")
        Path("bad.png").write_text("no")
        result = self.run_tool(MODEL, "in.png", "bad.png", "second.JPG", "-o", "new/")
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"bad.png", result.stderr)
        self.assertEqual(sorted(os.listdir("new")), ["in.png", "second.JPG"])
        self.assertEqual(self.run_tool("-q", "-o", "new", "--format", "png", MODEL, "second.JPG").stderr, b"")
        self.assert_arrays_equal(Image.open("new/second.png"), upscale_nearest(Image.open("second.JPG")))

    def test_directory_input_is_expanded_and_existing_outputs_are_skipped(self):
        Path("photos/deeper.png").mkdir(parents=True)
        Path("photos/notes.txt").write_text("no")
        Path("photos/._a.png").write_text("no")
        self.assert_rejects("has no PNG", MODEL, "photos", "-o", "new")
        names = ["a.png", "b.TIF", "c.webp", "d.jpg"]
        for name in names:
            Image.fromarray(PIXELS[:9, :7]).save(f"photos/{name}")
        self.assert_rejects("-o DIRECTORY/", MODEL, "photos", "-o", "out.png")
        self.assert_succeeds(MODEL, "photos", "-o", "new")
        self.assertEqual(sorted(os.listdir("new")), names)
        Path("new/a.png").unlink()
        Path("new/b.TIF").write_bytes(b"")
        Path("new/d.jpg").write_text("old")
        self.assertIn(
            b"2 written, 2 already exist", self.run_tool(MODEL, "photos", "-o", "new", "--skip-existing").stderr
        )
        self.assertEqual(Path("new/d.jpg").read_text(), "old")
        self.assert_arrays_equal(Image.open("new/a.png"), upscale_nearest(PIXELS[:9, :7]))

    def test_concurrent_and_sequential_batches_write_identical_bytes(self):
        Path("photos").mkdir()
        Path("photos/bad.png").write_text("no")
        Image.fromarray(PIXELS).save("photos/large.png")
        for i in range(12):
            Image.fromarray(PIXELS[i : 2 * i + 20, :30]).save(f"photos/{i}.png")
        results = []
        for thread_count in ["1", "3"]:
            result = self.run_tool("upscaler.octavo", "photos", "-o", thread_count, "--threads", thread_count)
            self.assertEqual(result.returncode, 1)
            self.assertIn(b"13 written, 1 failed", result.stderr)
            results.append({path.name: path.read_bytes() for path in Path(thread_count).iterdir()})
        self.assertEqual(results[0], results[1])

    def test_standard_streams_give_the_same_bytes_as_files(self):
        for extension in ["png", "jpg", "tif", "webp"]:
            with self.subTest(extension):
                Image.fromarray(PIXELS[:40]).save(f"in.{extension}")
                self.assert_succeeds(MODEL, f"in.{extension}", "-o", f"out.{extension}")
                expected = Path(f"out.{extension}").read_bytes()
                self.assertEqual(
                    self.run_tool(MODEL, "-", "-o", "-", input=Path(f"in.{extension}").read_bytes()).stdout, expected
                )
        self.assertEqual(self.run_tool(MODEL, "in.png", "-o", "-", "--format", "npy").stdout[:6], b"\x93NUMPY")
        self.assert_rejects("'standard input' is empty", MODEL, "-", "-o", "out.png", input=b"")
        self.assert_rejects("no name", MODEL, "-", "-o", "new/")
        with open("in.png", "rb") as file:
            self.assert_rejects("overwrite the input", MODEL, "-", "-o", "in.png", stdin=file)

    def test_closed_pipe_terminates_without_a_message_or_output_file(self):
        files_before = self.snapshot_files()
        command = [BIN_DIRECTORY / "octavo-run", "two_outputs.octavo", "in.png", "-o", "-", "-o", "b.npy"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.close()
            self.assertEqual(process.stderr.read(), b"")
        self.assertEqual(process.returncode, -signal.SIGPIPE)
        self.assertEqual(self.snapshot_files(), files_before)

    def test_output_cannot_overwrite_an_input_the_model_or_another_output(self):
        Path("link.png").symlink_to("in.png")
        Path("model.png").symlink_to(MODEL)
        os.link("in.png", "hard_link.png")
        for output in ["in.png", "./in.png", "link.png", "hard_link.png", "missing/../in.png", "."]:
            self.assert_rejects("overwrite the input", MODEL, "in.png", "-o", output)
        self.assert_rejects("overwrite the model", MODEL, "in.png", "-o", "model.png")
        self.assert_rejects("overwrite a result", "two_outputs.octavo", "in.png", "-o", "a.npy", "-o", "a.npy")

    def test_two_mounts_of_one_directory_are_detected(self):
        Path("alias").mkdir()
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind . alias && "$@"', "sh"]
        if (
            not shutil.which("unshare")
            or subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode
        ):
            self.skipTest("needs a mount namespace")
        expected = self.snapshot_files()
        for arguments in [f"{MODEL} in.png -o alias/", "two_outputs.octavo in.png -o a.npy -o alias/a.npy"]:
            result = subprocess.run(
                [*unshare, BIN_DIRECTORY / "octavo-run", *arguments.split()], capture_output=True, check=False
            )
            self.assertIn(b"would overwrite", result.stderr)
            self.assertEqual(self.snapshot_files(), expected)

    def test_output_name_conflict_fails_only_the_conflicting_input(self):
        Path("photos").mkdir()
        for index, name in enumerate(["a.png", "a.tif", "b.tif"]):
            Image.fromarray(PIXELS[index : index + 4, :4]).save(f"photos/{name}")
        for options in [[], ["--skip-existing"]]:
            result = self.run_tool(MODEL, "photos", "-o", "new", "--format", "png", *options)
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stderr, rb"'photos/a.tif': .* overwrite a result of 'photos/a.png'")
            self.assertEqual(sorted(os.listdir("new")), ["a.png", "b.png"])
            self.assert_arrays_equal(Image.open("new/a.png"), upscale_nearest(PIXELS[:4, :4]))

    def test_skipped_directory_entries_are_named(self):
        Path("photos/nested").mkdir(parents=True)
        Path("photos/results").mkdir()
        Image.fromarray(PIXELS[:4, :4]).save("photos/a.jpe")
        for name in ["b.bmp", "c.HEIC", ".hidden"]:
            Path("photos", name).write_text("unsupported")
        result = self.run_tool(MODEL, "photos", "-o", "photos/results", "-q")
        self.assertEqual((result.returncode, os.listdir("photos/results")), (0, ["a.jpe"]))
        self.assertEqual(re.findall(r"skipped 'photos/(.*)'", result.stderr.decode()), ["b.bmp", "c.HEIC", "nested"])

    def test_replacing_an_output_preserves_symlinks_and_permissions(self):
        Path("old.png").touch(0o600)
        Path("link.png").symlink_to("old.png")
        self.assert_succeeds(MODEL, "in.png", "-o", "link.png")
        self.assertTrue(Path("link.png").is_symlink())
        self.assertEqual(Path("old.png").stat().st_mode & 0o777, 0o600)
        self.assert_arrays_equal(Image.open("old.png"), upscale_nearest(PIXELS))

    def test_a_read_only_output_is_not_replaced(self):
        Path("out.png").touch(0o444)
        self.assert_rejects("read-only", MODEL, "in.png", "-o", "out.png")

    def test_stdout_write_error_sets_the_exit_code(self):
        for command_line in ["--help", f"{MODEL} --info"]:
            with self.subTest(command_line), open("/dev/full", "w") as full_device:
                result = subprocess.run(
                    [BIN_DIRECTORY / "octavo-run", *command_line.split()],
                    stdout=full_device,
                    stderr=subprocess.PIPE,
                    check=False,
                )
                self.assertEqual(result.returncode, 1)
                self.assertIn(b"standard output", result.stderr)

    def test_write_error_preserves_the_existing_output(self):
        for output in ["out.png", "out.jpg", "out.tif", "out.webp", "out.npy"]:
            self.assert_succeeds(MODEL, "in.png", "-o", output)
            size = Path(output).stat().st_size
            Path(output).write_text("old")
            for size_limit in [1000, size - 1]:
                with self.subTest(output=output, size_limit=size_limit):

                    def limit_file_size(size_limit=size_limit):
                        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))

                    self.assert_rejects(
                        f"cannot write '{output}'", MODEL, "in.png", "-o", output, preexec_fn=limit_file_size
                    )

    def test_signal_during_write_preserves_the_existing_output(self):
        Path("out.png").write_text("old")
        content = Path("in.png").read_bytes()
        files_before = self.snapshot_files()
        for signal_number in [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]:
            command = [BIN_DIRECTORY / "octavo-run", MODEL, "/dev/stdin", "-o", "out.png", "--max-memory", "200K"]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as process:
                process.stdin.write(content[:-1000])
                while not any(path.stat().st_size for path in Path().glob(".octavo-*")):
                    self.assertIsNone(process.poll())
                    time.sleep(0.01)
                process.send_signal(signal_number)
            self.assertEqual(process.returncode, -signal_number)
            self.assertEqual(Path("out.png").read_text(), "old")
            if signal_number != signal.SIGKILL:
                self.assertEqual(self.snapshot_files(), files_before)

    def test_failure_of_one_output_commits_no_output(self):
        self.assert_rejects("missing/b.npy", "two_outputs.octavo", "in.png", "-o", "a.npy", "-o", "missing/b.npy")

    def test_invalid_command_lines_are_rejected(self):
        np.save("in.npy", np.zeros((1, 3, 8, 8), np.float32))
        for expected_message, command_line in [
            ("MODEL", ""),
            ("-o OUTPUT", f"{MODEL} in.png"),
            ("missing.octavo", "missing.octavo in.png -o out.png"),
            ("'in.png'", f"in.png {MODEL} -o out.png"),
            ("missing.png", f"{MODEL} missing.png -o out.png"),
            (".png, .jpg, .tif", f"{MODEL} in.png -o out.bmp"),
            ("DIRECTORY/", f"{MODEL} in.png in.npy -o out.png"),
            ("portable", f"{MODEL} in.png -o out.png --isa sse9"),
            ("thread count", f"{MODEL} in.png -o out.png --threads -2"),
            *[
                ("--max-memory", f"{MODEL} in.png -o out.png --max-memory={size}")
                for size in ["lots", "-1", "-1M", "0", "0M", "010M", "M", "1.5G", "9" * 30, "99999999999G"]
            ],
            ("smallest that works", f"{MODEL} in.png -o out.png --max-memory 100"),
            ("smallest that works", f"{MODEL} in.npy -o out.npy --max-memory 100"),
        ]:
            with self.subTest(command_line):
                self.assert_rejects(expected_message, *command_line.split())

    def test_progress_bar_is_drawn_only_on_a_terminal(self):
        controller_fd, terminal_fd = pty.openpty()
        self.addCleanup(os.close, controller_fd)
        self.addCleanup(os.close, terminal_fd)
        command = [BIN_DIRECTORY / "octavo-run", MODEL, "in.png", "-o", "out.png"]
        subprocess.run(command, stderr=terminal_fd, check=True)
        self.assertIn(b"]   0%", os.read(controller_fd, 1 << 16))
        shutil.copy("in.png", "copy.png")
        subprocess.run([*command[:3], "copy.png", "-o", "new/"], stderr=terminal_fd, check=True)
        self.assertIn(b"0 of 2 files", os.read(controller_fd, 1 << 16))
        self.assertRegex(self.run_tool(*command[1:]).stderr, rb"^out\.png: 600x800 in \d+ ms .*\n$")
