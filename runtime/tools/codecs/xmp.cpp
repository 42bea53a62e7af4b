// The packet is regenerated from expat's events, which drops comments, padding and unknown namespaces.
#include "runtime/tools/codecs/xmp.h"

#include <expat.h>

#include <exception>
#include <map>
#include <memory>
#include <new>

#include "runtime/tools/codecs/metadata_allow_list.h"

namespace octavo::tool {
namespace {

constexpr char kNamespaceSeparator = ' ';

void append_escaped(std::string_view text, std::string& output) {
  for (const char character : text) {
    if (character == '<' || character == '>' || character == '&' || character == '"') {
      output.append("&#").append(std::to_string(character)).append(";");
    } else {
      output += character;
    }
  }
}

class XmpFilter {
 public:
  XmpFilter(bool keep_location, bool is_reoriented) : keep_location_(keep_location), is_reoriented_(is_reoriented) {}

  std::string filter_packet(std::string_view packet) {
    const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(
        XML_ParserCreateNS("UTF-8", kNamespaceSeparator), XML_ParserFree);
    if (!parser) throw std::bad_alloc();
    XML_SetUserData(parser.get(), this);
    XML_SetElementHandler(parser.get(), call_handler<&XmpFilter::start_element>, call_handler<&XmpFilter::end_element>);
    XML_SetCharacterDataHandler(parser.get(), call_handler<&XmpFilter::add_text>);
    XML_SetStartDoctypeDeclHandler(parser.get(), call_handler<&XmpFilter::reject_doctype>);
    XML_Parse(parser.get(), packet.data(), static_cast<int>(packet.size()), XML_TRUE);
    if (exception_) std::rethrow_exception(exception_);
    if (depth_ != 0 || !has_property_) return "";

    std::string output = R"(<?xpacket begin=")"
                         "\xEF\xBB\xBF"
                         R"(" id="W5M0MpCehiHzreSzNTczkc9d"?>)";
    output.append(R"(<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF)");
    for (const auto& [prefix, uri] : used_namespaces_) {
      output.append(" xmlns:").append(prefix).append("=\"").append(uri).append("\"");
    }
    return output.append(">").append(body_).append(R"(</x:xmpmeta><?xpacket end="w"?>)");
  }

 private:
  // Exceptions must not cross expat.
  template <auto kHandler, class... Arguments>
  static void call_handler(void* user_data, Arguments... arguments) {
    auto& filter = *static_cast<XmpFilter*>(user_data);
    try {
      if (!filter.exception_ && !filter.is_finished_) (filter.*kHandler)(arguments...);
    } catch (...) {
      filter.exception_ = std::current_exception();
    }
  }

  // From expat's "URI name" to "prefix:name". Empty if the name is not allowed.
  std::string qualify_name(std::string_view expanded_name) {
    const size_t separator = expanded_name.rfind(kNamespaceSeparator);
    const std::string_view name = expanded_name.substr(separator + 1);
    for (const XmpNamespace& entry : get_allowed_xmp_namespaces()) {
      if (entry.uri != expanded_name.substr(0, separator) || !entry.is_allowed_name(name, keep_location_)) continue;
      if (is_reoriented_ && name == "Orientation") break;
      used_namespaces_.emplace(entry.prefix, entry.uri);
      has_property_ = has_property_ || (depth_ > 0 && entry.prefix != "rdf" && entry.prefix != "xml");
      return std::string(entry.prefix).append(":").append(name);
    }
    return "";
  }

  void start_element(const char* expanded_name, const char** attributes) {
    const std::string name = skipped_depth_ > 0 ? "" : qualify_name(expanded_name);
    if (depth_ == 0) {
      depth_ = name == "rdf:RDF" ? 1 : 0;
    } else if (name.empty()) {
      ++skipped_depth_;
    } else {
      body_.append("<").append(name).append(++depth_ == 2 ? R"( rdf:about="")" : "");
      for (; *attributes != nullptr; attributes += 2) add_attribute(qualify_name(attributes[0]), attributes[1]);
      body_.append(">");
    }
  }

  void add_attribute(const std::string& name, std::string_view value) {
    if (name.empty()) return;
    append_escaped(value, body_.append(" ").append(name).append("=\""));
    body_.append("\"");
  }

  void end_element(const char* expanded_name) {
    if (skipped_depth_ > 0) {
      --skipped_depth_;
    } else if (depth_ > 0) {
      body_.append("</").append(qualify_name(expanded_name)).append(">");
      is_finished_ = --depth_ == 0;  // so a syntax error after rdf:RDF has no effect
    }
  }

  // Only properties, which start at depth 3, have text.
  void add_text(const char* text, int length) {
    if (depth_ >= 3 && skipped_depth_ == 0) append_escaped({text, static_cast<size_t>(length)}, body_);
  }

  // XMP has no document type, and its entities could multiply the packet's size.
  void reject_doctype(const char* /*name*/, const char* /*system_id*/, const char* /*public_id*/, int /*has_subset*/) {
    is_finished_ = true;
  }

  bool keep_location_;
  bool is_reoriented_;
  int depth_ = 0;          // of the copied elements; 1 in rdf:RDF
  int skipped_depth_ = 0;  // inside an element that is not allowed
  bool has_property_ = false;
  bool is_finished_ = false;
  std::map<std::string_view, std::string_view> used_namespaces_;  // URIs by prefix
  std::string body_;                                              // what follows the start tag of rdf:RDF
  std::exception_ptr exception_;
};

}  // namespace

std::string filter_xmp(std::string_view packet, bool keep_location, bool is_reoriented) {
  return XmpFilter(keep_location, is_reoriented).filter_packet(packet);
}

}  // namespace octavo::tool
