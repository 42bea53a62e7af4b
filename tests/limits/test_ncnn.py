"""ncnn files that exceed the limits of docs/converter.md."""

from pathlib import Path

from memory_limit import MemoryLimitedTest, write_sparse_file


class NcnnLimitsTest(MemoryLimitedTest):
    def assert_model_rejected(self, case, error_pattern, layers, layer_count=None, weight_bytes=4):
        header = ["7767517", f"{layer_count or len(layers) + 1} 1", "Input input 0 1 b0 2=1"]
        Path("model.param").write_text("\n".join(header + layers))
        write_sparse_file("model.bin", b"", weight_bytes)
        self.assert_rejected(
            case, error_pattern, "octavo-convert", "model.param", "-o", "model.octavo", "--allow-unquantized"
        )

    def test_file_sizes(self):
        self.assert_model_rejected(".param of 16 MiB", "limit of 16777216", [" " * 2**24])
        self.assert_model_rejected(".bin of 2 GiB", "limit of 1073741824", ["ReLU relu 1 1 b0 b1"], weight_bytes=2**31)

    def test_counts(self):
        self.assert_model_rejected("layer count", "200000", [], layer_count=2**31 - 1)
        self.assert_model_rejected("weight count", "268435456", ["Convolution conv 1 1 b0 b1 0=1 1=1 6=2000000000"])
        self.assert_model_rejected(
            "expression", "255 bytes", [f'Reshape reshape 1 1 b0 b1 6="{"neg(" * 10**5}1{")" * 10**5}"']
        )
        pools = [f"Pooling pool 1 1 b{index} b{index + 1} 1=1" for index in range(20_000)]
        self.assert_model_rejected("20,000 pools", "16384", pools, weight_bytes=0)
