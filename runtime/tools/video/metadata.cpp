#include "runtime/tools/video/metadata.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace octavo::video {
namespace {

constexpr std::string_view kApplePrefix = "com.apple.quicktime.";
// Playback depends on these, so --strip-metadata keeps them.
constexpr std::string_view kPlaybackTags[] = {"filename", "language", "mimetype"};
constexpr std::string_view kContentTags[] = {"actor",
                                             "album",
                                             "album_artist",
                                             "artist",
                                             "author",
                                             "comment",
                                             "composer",
                                             "copyright",
                                             "creation_time",
                                             "creationdate",
                                             "date",
                                             "date_recorded",
                                             "date_released",
                                             "description",
                                             "director",
                                             "disc",
                                             "episode_id",
                                             "episode_sort",
                                             "genre",
                                             "keywords",
                                             "license",
                                             "make",
                                             "media_type",
                                             "model",
                                             "network",
                                             "performer",
                                             "producer",
                                             "publisher",
                                             "season_number",
                                             "service_name",
                                             "service_provider",
                                             "show",
                                             "summary",
                                             "synopsis",
                                             "timecode",
                                             "title",
                                             "track"};
constexpr std::string_view kLocationTags[] = {"location", "location.iso6709", "recording_location"};

// Lowers the case, and removes Apple's prefix and a language suffix such as "-eng".
std::string normalize_tag(std::string key) {
  for (char& character : key) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  if (key.starts_with(kApplePrefix)) key.erase(0, kApplePrefix.size());
  return key.substr(0, key.find('-'));
}

}  // namespace

void copy_tags(const tool::VideoFileJob& job, const AVDictionary* source, AVDictionary** destination) {
  for (const AVDictionaryEntry* tag = nullptr;
       (tag = av_dict_get(source, "", tag, AV_DICT_IGNORE_SUFFIX)) != nullptr;) {
    const std::string key = normalize_tag(tag->key);
    const auto is_listed = [&](const auto& keys) { return std::ranges::find(keys, key) != std::end(keys); };
    const bool is_kept = is_listed(kPlaybackTags) || (is_listed(kContentTags) && !job.strips_metadata) ||
                         (is_listed(kLocationTags) && job.keeps_location);
    // The MP4 muxer writes only the keys that it knows, which have no prefix.
    const char* output_key = key == "location.iso6709"                              ? "location"
                             : std::string_view(tag->key).starts_with(kApplePrefix) ? key.c_str()
                                                                                    : tag->key;
    if (is_kept) check_result(av_dict_set(destination, output_key, tag->value, 0), "cannot copy a tag");
  }
}

void copy_chapters(const tool::VideoFileJob& job, const AVFormatContext& source, AVFormatContext& destination) {
  if (source.nb_chapters == 0) return;
  destination.chapters = static_cast<AVChapter**>(check_allocation(av_calloc(source.nb_chapters, sizeof(AVChapter*))));
  for (const AVChapter* chapter : std::span(source.chapters, source.nb_chapters)) {
    auto* copy = static_cast<AVChapter*>(check_allocation(av_memdup(chapter, sizeof(AVChapter))));
    copy->metadata = nullptr;
    destination.chapters[destination.nb_chapters++] = copy;
    copy_tags(job, chapter->metadata, &copy->metadata);
  }
}

}  // namespace octavo::video
