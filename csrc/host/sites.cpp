#include "platform.h"
#if LEAKCHECK_HOOKS

#include <algorithm>

#include "hashing.h"
#include "python_frames.h"
#include "sites.h"

namespace leakcheck {
namespace {

// A site takes about 500 B. Beyond this many, a new one keeps its innermost frame alone.
constexpr std::size_t kMostSites = 1 << 17;
// Sweeping more often would only make a loop's short-lived sites again and again.
constexpr std::size_t kLeastBetweenSweeps = 1 << 13;
// Samples are so rare that making a site again costs nothing, and the table would show as the program's growth.
constexpr std::size_t kLeastBetweenSampledSweeps = 1 << 8;

// UTF-8, with the surrogates that stand for a path's undecodable bytes turned back into them.
std::string_view encode(const PythonText& text, std::string& buffer) {
  if (text.width == 0) return {static_cast<const char*>(text.data), text.length};
  buffer.clear();
  for (std::size_t index = 0; index < text.length; ++index) {
    const std::uint32_t point = text.width == 1   ? static_cast<const std::uint8_t*>(text.data)[index]
                                : text.width == 2 ? static_cast<const std::uint16_t*>(text.data)[index]
                                                  : static_cast<const std::uint32_t*>(text.data)[index];
    if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
      buffer += static_cast<char>(point);
      continue;
    }
    int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    buffer += static_cast<char>(0xFF80 >> following | point >> 6 * following);
    while (following--) buffer += static_cast<char>(0x80 | (point >> 6 * following & 0x3F));
  }
  return buffer;
}

bool begins_with(std::string_view text, std::string_view start) { return text.substr(0, start.size()) == start; }

// Whether the file belongs to an installed package, and is not one of its tests.
bool is_installed(std::string_view file) {
  const std::string_view name = file.substr(file.rfind('/') + 1);
  return file.find("-packages/") != file.npos && !begins_with(name, "test_") && name.find("_test") == name.npos;
}

}  // namespace

void Sites::set_library_folders(std::vector<std::string> folders) {
  folders.emplace_back("<frozen ");
  std::sort(folders.begin(), folders.end());
  auto is_inside = [](const std::string& outer, const std::string& inner) { return begins_with(inner, outer); };
  folders.erase(std::unique(folders.begin(), folders.end(), is_inside), folders.end());
  library_folders_ = std::move(folders);
  for (std::string& file : library_files_) file.clear();
}

// It is asked about every frame of every recorded block.
bool Sites::is_library(std::string_view file) {
  std::string& recent = library_files_[reinterpret_cast<std::uintptr_t>(file.data()) * kGoldenRatio >> 56];
  if (!file.empty() && recent == file) return true;
  auto after = std::upper_bound(library_folders_.begin(), library_folders_.end(), file);
  if (after == library_folders_.begin() || !begins_with(file, *--after)) return false;
  recent = file;
  return true;
}

Sites::Place Sites::place_of(void* frame) {
  Place place{encode(frame_function(frame), function_buffer_), {}, 0};
  void* installed = nullptr;
  for (const void* known_library = nullptr; frame; frame = calling_frame(frame)) {
    const PythonText name = frame_file(frame);
    if (name.data == known_library) continue;
    const std::string_view file = encode(name, file_buffer_);
    if (!is_library(file)) {
      if (!is_installed(file)) return {place.function, file, frame_line(frame)};
      if (!installed) installed = frame;
    }
    known_library = name.data;
  }
  // The program itself may be an installed one.
  return installed ? Place{place.function, encode(frame_file(installed), file_buffer_), frame_line(installed)} : place;
}

Site* Sites::here(const Caller& caller, bool is_python) {
  std::uintptr_t frames[kMostFrames];
  const std::size_t depth = stack.walk(caller, frames);
  void* const frame = reads_python ? innermost_frame() : nullptr;
  const Place place = frame        ? place_of(frame)
                      : published_ ? Place{published_->function, published_->file, published_->line}
                                   : Place{};
  Site* site = intern(frames, depth, place, is_python, false);
  if (!site) return intern(frames, 1, {}, is_python, true);
  if (frame && place.line) published_ = site;
  return site;
}

Site* Sites::intern(const std::uintptr_t* frames, std::size_t depth, const Place& place, bool is_python, bool must) {
  std::uint64_t hash = mix(mix(mix(is_python, place.function), place.file), place.line);
  for (std::size_t index = 0; index < depth; ++index) hash = mix(hash, frames[index]);
  if (auto known = by_hash_.find(hash); known != by_hash_.end()) return known->second.get();
  if (until_sweep_-- == 0) sweep();
  if (size() >= kMostSites && !must) return nullptr;
  auto site = std::make_shared<Site>();
  site->id = next_id_++;
  site->is_python = is_python;
  site->line = place.line;
  site->function = place.function;
  site->file = place.file;
  site->frames.assign(frames, frames + depth);
  return by_hash_.emplace(hash, std::move(site)).first->second.get();
}

// A recording shares the ownership of each site whose id it has given out, so such an id keeps its meaning.
void Sites::sweep() {
  for (auto entry = by_hash_.begin(); entry != by_hash_.end();) {
    const std::shared_ptr<Site>& site = entry->second;
    const bool unused = site->blocks == 0 && site.use_count() == 1 && site.get() != published_;
    entry = unused ? by_hash_.erase(entry) : std::next(entry);
  }
  until_sweep_ = std::max(is_sampled ? kLeastBetweenSampledSweeps : kLeastBetweenSweeps, size() / 2);
}

}  // namespace leakcheck

#endif
