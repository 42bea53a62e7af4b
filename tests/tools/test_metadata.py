import json
import re
import shutil
import struct
import subprocess
import unittest
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageCms
from support import ToolTest, add_png_chunks, make_noise, read_png_chunks, upscale_nearest

RGB_PIXELS = make_noise(13, 22, 3)
EXTENSIONS = ["jpg", "png", "tif", "webp"]
ARTIST, ORIENTATION = 0x013B, 0x0112

PRESERVED_TAGS = {
    "IFD0:Artist": "Zoë",
    "IFD0:Copyright": "CC BY 4.0",
    "IFD0:ModifyDate": "2021:02:03 04:05:06",
    "ExifIFD:DateTimeOriginal": "2020:01:02 03:04:05",
    "ExifIFD:ExposureTime": "1/250",
    "ExifIFD:ExposureCompensation": "-2/3",
    "ExifIFD:ISO": 400,
    "ExifIFD:LensInfo": "24-70mm f/2.8",
    "ExifIFD:UserComment": "写真",
    "XMP-dc:Creator": "Zoë & <co>",
    "XMP-dc:Rights-de": "Alle Rechte",
    "XMP-iptcCore:CreatorWorkURL": 'a"b',
}
LOCATION_TAGS = {
    "GPS:GPSLatitude": "48 deg 51' 29.63\"",
    "XMP-exif:GPSLongitude": "2 deg 17' 24.00\" E",
    "XMP-photoshop:City": "Paris",
    "XMP-iptcExt:LocationShownCity": "Paris",
}
REMOVED_TAGS = {
    "IFD0:HostComputer": "PRIVATE",
    "ExifIFD:SerialNumber": "PRIVATE",
    "XMP-mwg-rs:RegionName": "PRIVATE",
    "XMP-xmpMM:DerivedFromFilePath": "PRIVATE",
    "XMP-tiff:Orientation": "Rotate 90 CW",
    "XMP-tiff:XResolution": 300,
}
# Each tag's value in the source, and after a 90-degree rotation and a 2x upscale.
UPDATED_TAGS = {
    "IFD0:Orientation": ("Rotate 90 CW", "Horizontal (normal)"),
    "IFD0:XResolution": (300, 301),
    "IFD0:YResolution": (150.5, 600),
    "ExifIFD:ExifImageWidth": (22, 26),
    "ExifIFD:ExifImageHeight": (13, 44),
}


def run_exiftool(*arguments):
    return subprocess.run(["exiftool", "-q", *arguments], check=True, stdout=subprocess.PIPE).stdout


def make_exif(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes()


def make_xmp(attributes, elements=""):
    return (
        '<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><r:Description r:about="" xmlns:o="urn:other"'
        f' xmlns:t="http://ns.adobe.com/tiff/1.0/" xmlns:d="http://purl.org/dc/elements/1.1/" {attributes}>{elements}'
        '</r:Description></r:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()


def write_png(chunks, after_pixels=False):
    Image.fromarray(RGB_PIXELS).save("in.png")
    add_png_chunks("in.png", chunks, after_pixels)


class MetadataTest(ToolTest):
    maxDiff = None

    @unittest.skipUnless(shutil.which("exiftool"), "needs exiftool")
    def test_metadata_is_filtered_and_updated_for_every_format_pair(self):
        profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
        sources = [f"in.{extension}" for extension in EXTENSIONS]
        for name in sources:
            Image.fromarray(RGB_PIXELS).save(name, icc_profile=profile)
        tags = (
            PRESERVED_TAGS
            | LOCATION_TAGS
            | REMOVED_TAGS
            | {name: source_value for name, (source_value, _) in UPDATED_TAGS.items()}
            | {"IFD0:ResolutionUnit": "inches"}
        )
        run_exiftool("-overwrite_original", *[f"-{name}={value}" for name, value in tags.items()], *sources)
        run_exiftool(
            "-overwrite_original",
            "-IPTC:By-line=Zoe",
            "-IPTC:City=Paris",
            "-IPTC:ObjectPreviewData=PRIVATE",
            "in.jpg",
            "in.tif",
        )
        Image.fromarray(RGB_PIXELS[:4, :4]).save("thumbnail.jpg")
        run_exiftool("-overwrite_original", "-ThumbnailImage<=thumbnail.jpg", "in.jpg")
        results = [f"{source}.{extension}" for source in sources for extension in EXTENSIONS]
        for result in results:
            self.assertEqual(self.upscale_file(result.rsplit(".", 1)[0], result).info["icc_profile"], profile)
        for extension in EXTENSIONS:
            self.assertEqual(
                self.upscale_file("in.jpg", f"bare.{extension}", "--strip-metadata").info["icc_profile"], profile
            )
            self.upscale_file("in.jpg", f"located.jpg.{extension}", "--keep-location")
            results += [f"bare.{extension}", f"located.jpg.{extension}"]

        reports = json.loads(run_exiftool("-json", "-a", "-G1", *results))
        expected = (
            PRESERVED_TAGS
            | {name: expected_value for name, (_, expected_value) in UPDATED_TAGS.items()}
            | {"Composite:ImageSize": "26x44"}
        )
        self.assertEqual(len(reports), 24)
        for report in reports:
            with self.subTest(report["SourceFile"]):
                self.assertEqual([name for name in report if "Thumbnail" in name or "Warning" in name], [])
                content = Path(report["SourceFile"]).read_bytes()
                self.assertNotIn(b"PRIVATE", content)
                self.assertEqual(REMOVED_TAGS.keys() & report.keys(), set())
                keeps_location = report["SourceFile"].startswith("located")
                self.assertEqual(b"Paris" in content, keeps_location)
                location = {name: report[name] for name in LOCATION_TAGS if name in report}
                self.assertEqual(location, LOCATION_TAGS if keeps_location else {})
                if report["SourceFile"].startswith("bare"):
                    self.assertEqual({*PRESERVED_TAGS, "IPTC:By-line"} & report.keys(), set())
                else:
                    supports_iptc = set(report["SourceFile"].split(".")[1:]) <= {"jpg", "tif"}
                    self.assertEqual(report.get("IPTC:By-line"), "Zoe" if supports_iptc else None)
                    self.assertEqual("IPTC:City" in report, supports_iptc and keeps_location)
                    self.assertEqual({name: report.get(name) for name in expected}, expected)

    def test_resolution_is_scaled_to_preserve_print_size(self):
        for name in ["in.jpg", "in.png", "in.tif"]:
            Image.fromarray(RGB_PIXELS).save(name, dpi=(300, 150))
            for output in ["out.jpg", "out.png", "out.tif"]:
                np.testing.assert_allclose(
                    np.float64(self.upscale_file(name, output).info["dpi"]), (600, 300), atol=0.1
                )

    def test_a_maker_note_is_removed(self):
        maker_note = b"private, with offsets"
        main_directory = struct.pack("<HHHIIHHII4x", 2, ARTIST, 2, 40, 80, 0x8769, 4, 1, 38)
        photo_directory = struct.pack("<HHHII4x", 1, 0x927C, 7, len(maker_note), 56)
        write_png(
            {b"eXIf": b"II*\0\x08\0\0\0" + main_directory + photo_directory + maker_note.ljust(24) + b"a" * 39 + b"\0"}
        )
        result = self.upscale_file("in.png", "out.jpg")
        self.assertNotIn(maker_note, result.info["exif"])
        self.assertEqual(result.getexif()[ARTIST], "a" * 39)

    def test_png_metadata_after_pixel_data_is_read(self):
        exif = make_exif({ORIENTATION: 6, ARTIST: "me"})
        raw_profile_chunk = b"Raw profile type exif\0\0" + zlib.compress(
            f"\nexif\n{len(exif):8}\n{exif.hex()}\n".encode()
        )
        for chunks in [{b"eXIf": exif[6:]}, {b"zTXt": raw_profile_chunk}]:
            write_png(chunks, after_pixels=True)
            result = self.upscale_file("in.png")
            self.assert_arrays_equal(result, upscale_nearest(np.rot90(RGB_PIXELS, -1)))
            self.assertEqual(dict(result.getexif()), {ORIENTATION: 1, ARTIST: "me"})
            self.assert_rejects(
                "pass it as a file", "nearest.octavo", "-", "-o", "out.png", input=Path("in.png").read_bytes()
            )

    def test_png_text_is_filtered_by_keyword(self):
        write_png({b"tEXt": "Author\0Zoë".encode("latin-1"), b"zTXt": b"workflow\0\0" + zlib.compress(b"private")})
        self.assertEqual(self.upscale_file("in.png").text, {"Author": "Zoë"})
        self.assertIn("Zoë".encode(), self.upscale_file("in.png", "out.jpg").info["exif"])
        self.assertEqual(self.upscale_file("in.png", "out.png", "--strip-metadata").text, {})

    def test_xmp_preserves_only_allowed_properties(self):
        keyword = b"XML:com.adobe.xmp\0\0\0\0\0"
        source = make_xmp(
            f"o:Make='PRIVATE' t:Make='a &amp; &quot;b' t:Orientation='6' o:history='{'x' * 70000}'",
            "<!-- PRIVATE --><o:region><d:title>PRIVATE</d:title></o:region>"
            "<d:title><r:Alt><r:li xml:lang='de' o:id='PRIVATE'><![CDATA[<Zoë>]]></r:li></r:Alt></d:title>",
        )
        write_png({b"iTXt": keyword + source + b"\0PRIVATE"})
        self.upscale_file("in.png", "out.jpg")
        packet = re.search(rb"<x:xmpmeta.*</x:xmpmeta>", Path("out.jpg").read_bytes())[0]
        actual = [
            (element.tag.split("}")[1], {key.split("}")[1]: value for key, value in element.items()}, element.text)
            for element in ElementTree.fromstring(packet)[0][0].iter()
        ]
        expected = [
            ("Description", {"about": "", "Make": 'a & "b', "Orientation": "6"}, None),
            ("title", {}, None),
            ("Alt", {}, None),
            ("li", {"lang": "de"}, "<Zoë>"),
        ]
        self.assertEqual(actual, expected)
        self.assertNotIn(b"PRIVATE", Path("out.jpg").read_bytes())
        for packet in [b"<not XML", source[:-80], make_xmp("o:a='1'"), b"<!DOCTYPE x>" + source]:
            write_png({b"iTXt": keyword + packet})
            self.upscale_file("in.png")
            self.assertNotIn(b"iTXt", dict(read_png_chunks("out.png")))
