// Converts each operator to and from its FlatBuffer table, with one write_table() and one read_table() overload.
#include "format/limits.h"
#include "format/tables.h"

namespace octavo::format {
namespace {

schema::WindowParamsPair convert_windows(const PerAxis<WindowParams>& per_axis) {
  const auto convert_window = [](const WindowParams& window) {
    return schema::WindowParams(window.kernel, window.stride, window.dilation, window.pad_begin, window.pad_end,
                                static_cast<schema::Padding>(window.padding));
  };
  return {convert_window(per_axis.y), convert_window(per_axis.x)};
}

PerAxis<WindowParams> convert_windows(const schema::WindowParamsPair* per_axis) {
  const auto convert_window = [](const schema::WindowParams& window) {
    return WindowParams{window.kernel(),    window.stride(),  window.dilation(),
                        window.pad_begin(), window.pad_end(), static_cast<Padding>(window.padding())};
  };
  return {convert_window(per_axis->y()), convert_window(per_axis->x())};
}

Offset<schema::Conv> write_table(Writer& writer, const Conv& op) {
  const auto window = convert_windows(op.window);
  const auto weights = writer.write_array(op.weights);
  const auto zero_points = writer.write_array(op.weight_zero_points);
  const auto float_weights = writer.write_array(op.float_weights);
  const auto scale = writer.write_array(op.scale);
  const auto bias = writer.write_array(op.bias);
  return schema::CreateConv(writer.builder, op.out_channels, op.group_count, &window, weights, zero_points,
                            float_weights, scale, bias);
}
Conv read_table(Reader& reader, const schema::Conv& op) {
  return {op.out_channels(),
          op.group_count(),
          convert_windows(op.window()),
          reader.read_array(op.weights()),
          reader.read_array(op.weight_zero_points()),
          reader.read_array(op.float_weights()),
          reader.read_array(op.scale()),
          reader.read_array(op.bias())};
}

Offset<schema::Pointwise> write_table(Writer& writer, const Pointwise&) {
  return schema::CreatePointwise(writer.builder);
}
Pointwise read_table(Reader&, const schema::Pointwise&) { return {}; }

Offset<schema::Rearrange> write_table(Writer& writer, const Rearrange& op) {
  const auto block = convert_pair(op.block);
  const auto crop_begin = convert_pair(op.crop_begin);
  const auto crop_end = convert_pair(op.crop_end);
  return schema::CreateRearrange(writer.builder, &block, writer.write_array(op.source_channels), &crop_begin,
                                 &crop_end);
}
Rearrange read_table(Reader& reader, const schema::Rearrange& op) {
  return {convert_pair(op.block()), reader.read_array(op.source_channels()), convert_pair(op.crop_begin()),
          convert_pair(op.crop_end())};
}

Offset<schema::PadSlice> write_table(Writer& writer, const PadSlice& op) {
  const auto start = writer.write_table(op.start);
  const auto size = writer.write_table(op.size);
  const auto stride = convert_pair(op.stride);
  return schema::CreatePadSlice(writer.builder, start, size, &stride, static_cast<schema::Border>(op.border),
                                op.constant);
}
PadSlice read_table(Reader& reader, const schema::PadSlice& op) {
  return {reader.read_table(op.start()), reader.read_table(op.size()), convert_pair(op.stride()),
          static_cast<PadSlice::Border>(op.border()), op.constant().value_or(0.F)};
}

Offset<schema::Resize> write_table(Writer& writer, const Resize& op) {
  return schema::CreateResize(writer.builder, writer.write_table(op.size), op.scale.y, op.scale.x,
                              static_cast<schema::Filter>(op.filter), static_cast<schema::Coordinates>(op.coordinates),
                              static_cast<schema::Nearest>(op.nearest), op.cubic_coefficient, op.exclude_outside,
                              static_cast<schema::ResizeRule>(op.rule));
}
Resize read_table(Reader& reader, const schema::Resize& op) {
  return {reader.read_table(op.size()),
          {op.scale_y(), op.scale_x()},
          static_cast<Resize::Filter>(op.filter()),
          static_cast<Resize::Coordinates>(op.coordinates()),
          static_cast<Resize::Nearest>(op.nearest()),
          op.cubic_coefficient(),
          op.exclude_outside(),
          static_cast<Resize::Rule>(op.rule())};
}

Offset<schema::Pool> write_table(Writer& writer, const Pool& op) {
  const auto window = convert_windows(op.window);
  return schema::CreatePool(writer.builder, static_cast<schema::Reduction>(op.reduction), &window, op.ceil_mode,
                            op.count_padding);
}
Pool read_table(Reader&, const schema::Pool& op) {
  return {static_cast<Reduction>(op.reduction()), convert_windows(op.window()), op.ceil_mode(), op.count_padding()};
}

Offset<schema::GlobalPool> write_table(Writer& writer, const GlobalPool& op) {
  return schema::CreateGlobalPool(writer.builder, static_cast<schema::Reduction>(op.reduction));
}
GlobalPool read_table(Reader&, const schema::GlobalPool& op) { return {static_cast<Reduction>(op.reduction())}; }

Offset<schema::Softmax> write_table(Writer& writer, const Softmax& op) {
  return schema::CreateSoftmax(writer.builder, op.class_count);
}
Softmax read_table(Reader&, const schema::Softmax& op) { return {op.class_count()}; }

Offset<schema::Flatten> write_table(Writer& writer, const Flatten& op) {
  return schema::CreateFlatten(writer.builder, op.channel_count);
}
Flatten read_table(Reader&, const schema::Flatten& op) { return {op.channel_count()}; }

Offset<schema::ReduceChannels> write_table(Writer& writer, const ReduceChannels& op) {
  return schema::CreateReduceChannels(writer.builder, static_cast<schema::ChannelReduction>(op.kind), op.group_size);
}
ReduceChannels read_table(Reader&, const schema::ReduceChannels& op) {
  return {static_cast<ReduceChannels::Kind>(op.kind()), op.group_size()};
}

Offset<schema::NormalizeChannels> write_table(Writer& writer, const NormalizeChannels& op) {
  return schema::CreateNormalizeChannels(writer.builder, op.group_size, op.epsilon, op.subtract_mean);
}
NormalizeChannels read_table(Reader&, const schema::NormalizeChannels& op) {
  return {op.group_size(), op.epsilon(), op.subtract_mean()};
}

Offset<schema::CellPool> write_table(Writer& writer, const CellPool& op) {
  const auto bin_counts = convert_pair(op.bin_counts);
  return schema::CreateCellPool(writer.builder, static_cast<schema::Reduction>(op.reduction), &bin_counts);
}
CellPool read_table(Reader&, const schema::CellPool& op) {
  return {static_cast<Reduction>(op.reduction()), convert_pair(op.bin_counts())};
}

Offset<schema::AdaptivePool> write_table(Writer& writer, const AdaptivePool& op) {
  return schema::CreateAdaptivePool(writer.builder, static_cast<schema::Reduction>(op.reduction),
                                    writer.write_table(op.size));
}
AdaptivePool read_table(Reader& reader, const schema::AdaptivePool& op) {
  return {static_cast<Reduction>(op.reduction()), reader.read_table(op.size())};
}

Offset<schema::GridSample> write_table(Writer& writer, const GridSample& op) {
  return schema::CreateGridSample(writer.builder, op.group_count, static_cast<schema::GridFilter>(op.filter),
                                  static_cast<schema::GridBorder>(op.border), op.align_corners);
}
GridSample read_table(Reader&, const schema::GridSample& op) {
  return {op.group_count(), static_cast<GridSample::Filter>(op.filter()), static_cast<GridSample::Border>(op.border()),
          op.align_corners()};
}

Offset<schema::FixedImage> write_table(Writer& writer, const FixedImage& op) {
  const auto size = convert_pair(op.size);
  return schema::CreateFixedImage(writer.builder, &size, op.channel_count, writer.write_array(op.values));
}
FixedImage read_table(Reader& reader, const schema::FixedImage& op) {
  return {convert_pair(op.size()), op.channel_count(), reader.read_array(op.values())};
}

Offset<schema::Ramp> write_table(Writer& writer, const Ramp& op) {
  const auto size = writer.write_table(op.size);
  std::vector<Offset<schema::Plane>> planes;
  for (const Ramp::Plane& plane : op.planes) {
    const auto offset = writer.write_table(plane.offset);
    const auto slope = writer.write_table(plane.slope);
    planes.push_back(schema::CreatePlane(writer.builder, offset, slope));
  }
  return schema::CreateRamp(writer.builder, size, writer.write_array(planes));
}
Ramp read_table(Reader& reader, const schema::Ramp& op) {
  const auto read_plane = [&](const schema::Plane* plane) {
    return Ramp::Plane{reader.read_table(plane->offset()), reader.read_table(plane->slope())};
  };
  return {reader.read_table(op.size()),
          reader.read_tables<Ramp::Plane>(op.planes(), "planes", kMaxChannels, read_plane)};
}

Offset<schema::WindowAttention> write_table(Writer& writer, const WindowAttention& op) {
  const auto convert_window = [](const AttentionWindow& window) {
    return schema::AttentionWindow(window.query_count, window.query_offset, window.key_count, window.key_stride,
                                   window.key_offset);
  };
  const schema::AttentionWindowPair window(convert_window(op.window.y), convert_window(op.window.x));
  const auto scale = writer.write_array(op.scale);
  const auto bias = writer.write_array(op.bias);
  return schema::CreateWindowAttention(writer.builder, &window, static_cast<schema::AttentionBorder>(op.border), scale,
                                       bias, op.is_bias_relative);
}
WindowAttention read_table(Reader& reader, const schema::WindowAttention& op) {
  const auto convert_window = [](const schema::AttentionWindow& window) {
    return AttentionWindow{window.query_count(), window.query_offset(), window.key_count(), window.key_stride(),
                           window.key_offset()};
  };
  return {{convert_window(op.window()->y()), convert_window(op.window()->x())},
          static_cast<WindowAttention::Border>(op.border()),
          reader.read_array(op.scale()),
          reader.read_array(op.bias()),
          op.is_bias_relative()};
}

Offset<schema::ChannelAttention> write_table(Writer& writer, const ChannelAttention& op) {
  const auto period = convert_pair(op.period);
  return schema::CreateChannelAttention(writer.builder, static_cast<schema::PixelGrouping>(op.grouping), &period,
                                        writer.write_array(op.scale), op.is_normalized, op.query_epsilon,
                                        op.key_epsilon);
}
ChannelAttention read_table(Reader& reader, const schema::ChannelAttention& op) {
  return {static_cast<ChannelAttention::Grouping>(op.grouping()),
          convert_pair(op.period()),
          reader.read_array(op.scale()),
          op.is_normalized(),
          op.query_epsilon(),
          op.key_epsilon()};
}

Offset<schema::Interleave> write_table(Writer& writer, const Interleave& op) {
  const auto part_count = convert_pair(op.part_count);
  return schema::CreateInterleave(writer.builder, &part_count, op.is_inverse);
}
Interleave read_table(Reader&, const schema::Interleave& op) {
  return {convert_pair(op.part_count()), op.is_inverse()};
}

template <class StoredTable>
StoredOperator make_stored_operator(Offset<StoredTable> table) {
  return {schema::OperatorTraits<StoredTable>::enum_value, table.Union()};
}

template <class StoredTable>
const StoredTable* get_table_if(const schema::Node* node, Offset<StoredTable>) {
  return node->op_as<StoredTable>();
}

// Tries each alternative of Operator from `Index` on. Its table type is the return type of its write_table().
template <size_t Index = 0>
Operator read_any_operator(Reader& reader, const schema::Node* node) {
  if constexpr (Index == std::variant_size_v<Operator>) {
    Reader::throw_invalid_model("a node has an unknown operator");
  } else {
    using Table = decltype(write_table(std::declval<Writer&>(), std::variant_alternative_t<Index, Operator>{}));
    if (const auto* table = get_table_if(node, Table{})) return read_table(reader, *table);
    return read_any_operator<Index + 1>(reader, node);
  }
}

}  // namespace

StoredOperator write_operator(Writer& writer, const Operator& op) {
  return std::visit([&](const auto& alternative) { return make_stored_operator(write_table(writer, alternative)); },
                    op);
}

Operator read_operator(Reader& reader, const schema::Node* node) { return read_any_operator(reader, node); }

}  // namespace octavo::format
