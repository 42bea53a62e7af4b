// Converts between the structs of graph.h and FlatBuffer tables. Internal to format/.
#pragma once

#include <string>
#include <vector>

#include "format/graph.h"
#include "octavo_generated.h"

namespace octavo::format {

using flatbuffers::Offset;

// Copies a verified FlatBuffer into a Graph. validate_graph() checks the contents afterwards.
class Reader {
 public:
  explicit Reader(size_t byte_count) : unread_bytes_(byte_count) {}

  Graph read_table(const schema::Graph* graph);
  SizeExpression read_table(const schema::SizeExpression* expression);
  PerAxis<SizeExpression> read_table(const schema::SizeExpressions* per_axis) {
    return {read_table(per_axis->y()), read_table(per_axis->x())};
  }

  template <class T>
  std::vector<T> read_array(const flatbuffers::Vector<T>* stored_data) {
    if (stored_data == nullptr) return {};
    consume_bytes(stored_data->size() * sizeof(T));
    return {stored_data->data(), stored_data->data() + stored_data->size()};
  }

  template <class T, class StoredTable, class ReadItem>
  std::vector<T> read_tables(const flatbuffers::Vector<Offset<StoredTable>>* stored_data, const char* item_name,
                             size_t max_count, ReadItem read_item) {
    if (stored_data == nullptr) return {};
    consume_tables(stored_data->size(), item_name, max_count);
    std::vector<T> items(stored_data->size());
    for (flatbuffers::uoffset_t i = 0; i < stored_data->size(); ++i) items[i] = read_item(stored_data->Get(i));
    return items;
  }

  [[noreturn]] static void throw_invalid_model(const std::string& message);

 private:
  template <class T, class StoredTable>
  std::vector<T> read_tables(const flatbuffers::Vector<Offset<StoredTable>>* stored_data, const char* item_name,
                             size_t max_count) {
    return read_tables<T>(stored_data, item_name, max_count,
                          [this](const StoredTable* item) { return this->read_table(item); });
  }

  void consume_bytes(size_t byte_count);
  void consume_tables(size_t count, const char* item_name, size_t max_count);
  std::string read_string(const flatbuffers::String* stored_data);
  Tensor read_table(const schema::Tensor* tensor);
  SizeTerm read_table(const schema::SizeTerm* term);
  Operand read_table(const schema::Operand* operand);
  Instruction read_table(const schema::Instruction* instruction);
  Node read_table(const schema::Node* node);
  Port read_table(const schema::Port* port);
  SizeCondition read_table(const schema::SizeCondition* condition);

  size_t unread_bytes_;
};

// Each child is written in a separate statement: compilers evaluate arguments in different orders, which would change
// the bytes of the file.
class Writer {
 public:
  flatbuffers::FlatBufferBuilder builder;

  std::vector<uint8_t> write_file(const Graph& graph);
  Offset<schema::SizeExpression> write_table(const SizeExpression& expression);
  Offset<schema::SizeExpressions> write_table(const PerAxis<SizeExpression>& per_axis);

  template <class T>
  Offset<flatbuffers::Vector<T>> write_array(const std::vector<T>& values) {
    if (values.empty()) return {};
    check_capacity(values.size() * sizeof(T));
    return builder.CreateVector(values);
  }

 private:
  template <class StoredTable, class T>
  Offset<flatbuffers::Vector<Offset<StoredTable>>> write_tables(const std::vector<T>& items) {
    std::vector<Offset<StoredTable>> offsets(items.size());
    for (size_t i = 0; i < items.size(); ++i) offsets[i] = write_table(items[i]);
    return write_array(offsets);
  }

  void check_capacity(size_t byte_count) const;
  Offset<flatbuffers::String> write_string(const std::string& value);
  Offset<schema::Tensor> write_table(const Tensor& tensor);
  Offset<schema::SizeTerm> write_table(const SizeTerm& term);
  Offset<schema::Operand> write_table(const Operand& operand);
  Offset<schema::Instruction> write_table(const Instruction& instruction);
  Offset<schema::Node> write_table(const Node& node);
  Offset<schema::Port> write_table(const Port& port);
  Offset<schema::SizeCondition> write_table(const SizeCondition& condition);
};

inline Size convert_pair(const schema::Pair* stored_data) { return {stored_data->y(), stored_data->x()}; }
inline schema::Pair convert_pair(Size value) { return {value.y, value.x}; }

struct StoredOperator {
  schema::Operator type;
  Offset<void> table;
};

// In operator_tables.cpp.
StoredOperator write_operator(Writer& writer, const Operator& op);
Operator read_operator(Reader& reader, const schema::Node* node);

}  // namespace octavo::format
