#include "format/file.h"

#include "format/envelope.h"
#include "format/limits.h"
#include "octavo_generated.h"
#include "tests/format/error_checks.h"
#include "tests/format/graphs.h"
#include "tests/random/generator.h"
#include "tests/random/guarded_buffer.h"

namespace octavo::format {
namespace {

using testing::GuardedBuffer;

Graph make_small_graph(uint64_t seed) { return testing::make_random_case(seed, testing::GraphScale::kSmall).graph; }

bool is_rejected(std::span<const uint8_t> bytes) {
  try {
    deserialize(bytes);
    return false;
  } catch (const Error& error) {
    return error.kind() == ErrorKind::kInvalidModel && std::string(error.what()).find("convert") != std::string::npos;
  }
}

TEST_CASE("the schema and instructions.h assign the same opcodes") {
  for (const schema::InstructionKind stored_kind : schema::EnumValuesInstructionKind()) {
    CHECK(std::string(get_traits(static_cast<InstructionKind>(stored_kind)).name) ==
          schema::EnumNameInstructionKind(stored_kind));
  }
}

TEST_CASE("serialization round-trips at any alignment and is deterministic") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Graph graph = make_small_graph(seed);
    const auto channel_count = static_cast<size_t>(graph.tensors[0].channel_count);
    graph.inputs[0].image = {255, std::vector(channel_count, 0.5F), std::vector(channel_count, 0.25F), seed % 2 == 0};
    graph.inputs[0].image.basis = MappingBasis::kTestImages;
    graph.inputs[0].image.is_quantized = seed % 3 == 0;
    graph.inputs[0].image.max_sample = 1.5F;
    graph.outputs[0].image.error_message = "no image";
    graph.outputs[0].is_squeezed_image = seed % 5 == 0;
    graph.image_geometry = {{2, 1, 7, 32}, {3, 2, 4, 16}};
    const std::vector<uint8_t> bytes = serialize(graph);
    std::vector<uint8_t> misaligned_bytes(bytes.size() + seed % 8);
    std::copy_backward(bytes.begin(), bytes.end(), misaligned_bytes.end());
    const Graph loaded_graph = deserialize(std::span(misaligned_bytes).last(bytes.size()));
    CHECK(loaded_graph == graph);
    CHECK(serialize(loaded_graph) == bytes);
  }
}

TEST_CASE("every truncation and every flipped bit is rejected with a remedy") {
  std::vector<uint8_t> bytes = serialize(make_small_graph(3));
  const GuardedBuffer buffer(bytes.size(), GuardedBuffer::Guard::kAfter, 0);
  size_t rejected_count = 0;
  for (size_t length = 0; length < bytes.size(); ++length) {
    std::copy_n(bytes.begin(), length, buffer.bytes().last(length).begin());
    rejected_count += is_rejected(buffer.bytes().last(length));
    for (int bit = 0; bit < 8; ++bit) {
      bytes[length] ^= 1 << bit;
      rejected_count += is_rejected(bytes);
      bytes[length] ^= 1 << bit;
    }
  }
  CHECK(rejected_count == bytes.size() * 9);
  CHECK_FALSE(is_rejected(bytes));
  bytes.push_back(0);
  CHECK(is_rejected(bytes));
}

TEST_CASE("a newer format version is rejected before its payload is verified") {
  const std::array<uint8_t, 9> future_payload{0xFF, 0xFF, 0xFF, 0xFF, 'O', 'C', 'T', 'V', 1};
  check_throws_error(ErrorKind::kUnsupported, "newer Octavo",
                     [&] { deserialize(append_trailer(future_payload, kFormatVersion + 1)); });
  check_throws_error(ErrorKind::kInvalidModel, "fails verification",
                     [&] { deserialize(append_trailer(future_payload)); });
}

TEST_CASE("a file above kMaxFileBytes is rejected without being read") {
  const GuardedBuffer empty_buffer(0, GuardedBuffer::Guard::kAfter, 0);
  check_throws_error(ErrorKind::kInvalidModel, "past the limit", [&] {
    deserialize({empty_buffer.bytes().data(), kMaxFileBytes + 1});
  });
}

TEST_CASE("serialize rejects an invalid graph") {
  Graph graph = make_input_graph(Storage::kQuantized, 1);
  graph.outputs.clear();
  check_throws_error(ErrorKind::kInvalidModel, "number of outputs", [&] { serialize(graph); });
}

TEST_CASE("a file with many offsets to one table is rejected before it expands") {
  const auto check_copies = [](size_t name_bytes, size_t copy_count, const char* expected_message) {
    flatbuffers::FlatBufferBuilder builder;
    const auto tensor = schema::CreateTensor(builder, builder.CreateString(std::string(name_bytes, 'n')));
    builder.CreateVector(std::vector<uint8_t>(copy_count * 8));
    const auto tensors = builder.CreateVector(std::vector(copy_count, tensor));
    schema::FinishGraphBuffer(builder, schema::CreateGraph(builder, {}, tensors));
    check_throws_error(ErrorKind::kInvalidModel, expected_message, [&] {
      deserialize(append_trailer({builder.GetBufferPointer(), builder.GetSize()}));
    });
  };
  check_copies(kMaxNameBytes, kMaxTensors, "its tables overlap");
  check_copies(1, kMaxTensors + 1, "65537 tensors, past the limit");
}

}  // namespace
}  // namespace octavo::format
