#include "container.h"

#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "numbers.h"
#include "system.h"

namespace armconv {
namespace {

constexpr int64_t kFormatVersion = 2;
constexpr char kIdentifier[] = "ACNN";

struct Trailer {
  uint64_t weights_start;
  uint32_t checksum;
  char identifier[4];
};

[[noreturn]] void refuse(const std::string& problem) { throw Error(ARMCONV_BAD_MODEL, problem); }

// zlib's CRC-32, sixteen bytes at a time.
uint32_t crc32(flat::Bytes bytes) {
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 16> result;
    const volatile uint32_t polynomial = 0xedb88320;  // Or Clang stores the tables in the library.
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (auto& table : result) {
        for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1 ? polynomial : 0);
        table[byte] = value;
      }
    }
    return result;
  }();
  const auto *p = reinterpret_cast<const uint8_t*>(bytes.data), *end = p + bytes.size;
  uint32_t crc = ~0u;
  for (; end - p >= 16; p += 16) {
    uint32_t next = 0;
    _Pragma("GCC unroll 16") for (int i = 15; i >= 0; --i) next ^=
        tables[15 - i][p[i] ^ (i < 4 ? crc >> 8 * i & 255 : 0)];
    crc = next;
  }
  for (; p != end; ++p) crc = crc >> 8 ^ tables[0][(crc ^ *p) & 255];
  return ~crc;
}

Trailer checked_trailer(flat::Bytes content) {
  Trailer trailer;
  if (content.size < 8 || std::memcmp(content.data + 4, kIdentifier, 4)) {
    refuse("it is not an .acnn file; make one with `armconv convert`");
  }
  if (content.size < 8 + sizeof trailer || std::memcmp(content.data + content.size - 4, kIdentifier, 4)) {
    refuse("the file is cut short; copy it or convert the model again");
  }
  const size_t size = content.size - sizeof trailer;
  std::memcpy(&trailer, content.data + size, sizeof trailer);
  if ((!kSanitized && crc32({content.data, size}) != trailer.checksum) || trailer.weights_start > size ||
      trailer.weights_start % kCacheLine) {
    refuse("the file is damaged (its checksum is wrong); copy it or convert the model again");
  }
  return trailer;
}

flat::Bytes widened(flat::Bytes halves, Executable& owner) {
  const size_t count = halves.size / sizeof(Half);
  std::byte* floats = owner.owned.emplace_back(allocate(count * sizeof(float))).get();
  std::copy_n(reinterpret_cast<const Half*>(halves.data), count, reinterpret_cast<float*>(floats));
  discard_pages(halves, owner.disposable);
  return {floats, count * sizeof(float)};
}

flat::Bytes expanded(flat::Bytes codes, const schema::Scaling& scaling, Executable& owner) {
  const size_t scales = scaling.scales.size / sizeof(float), run = size_t(scaling.run);
  require(scales && scaling.run > 0 && uint64_t(scaling.run) <= codes.size && codes.size % run == 0,
          "a constant does not fit its scales");
  const size_t bytes = checked_product(codes.size, sizeof(float));
  auto* floats = reinterpret_cast<float*>(owner.owned.emplace_back(allocate(bytes)).get());
  for (size_t i = 0, turn = 0; i < codes.size; turn = (turn + 1) % scales) {
    float scale;
    std::memcpy(&scale, scaling.scales.data + turn * sizeof scale, sizeof scale);
    for (const size_t end = i + run; i < end; ++i) floats[i] = int8_t(codes.data[i]) * scale;
  }
  return {reinterpret_cast<std::byte*>(floats), bytes};
}

Executable read_content(flat::Bytes content, flat::Bytes disposable) {
  const Trailer trailer = checked_trailer(content);
  const flat::Bytes head{content.data, size_t(trailer.weights_start)};
  if (const int64_t version = flat::decode<schema::Header>(head).version; version > kFormatVersion) {
    refuse("it has format version " + std::to_string(version) + ", but this armconv reads " +
           std::to_string(kFormatVersion) + "; upgrade armconv");
  }
  auto deployment = flat::decode<schema::NetworkRecord>(head);
  if (!deployment.program.size) {
    throw Error(ARMCONV_UNSUPPORTED,
                "it needs Python to run, unless `armconv convert` rewrites it: " + deployment.obstacle);
  }
  Executable executable{deployment.program, {}, disposable, {}, deployment.warning, {}};
  if (deployment.description) executable.description = std::move(*deployment.description);
  flat::Buffer weights({content.data + head.size, content.size - sizeof trailer - head.size});
  for (const schema::Blob& blob : deployment.blobs) {
    require(blob.offset % kCacheLine == 0, "a constant is misaligned");
    const flat::Bytes bytes = weights.slice(blob.offset, blob.bytes);
    executable.constants.push_back(blob.halved    ? widened(bytes, executable)
                                   : blob.scaling ? expanded(bytes, *blob.scaling, executable)
                                                  : bytes);
  }
  return executable;
}

}  // namespace

void Executable::discard(size_t constant) const {
  const flat::Bytes bytes = constants[constant];
  auto is_widened = [&](const Memory& memory) { return memory.get() == bytes.data; };
  discard_pages(bytes, std::any_of(owned.begin(), owned.end(), is_widened) ? bytes : disposable);
}

Executable read_acnn(flat::Bytes content) {
  if (uintptr_t(content.data) % 8) throw Error(ARMCONV_BAD_INPUT, "the model's memory must be aligned to 8 bytes");
  return read_content(content, {});
}

// A mapping would change, or vanish, under the model when a new file is copied over this one.
Executable read_acnn(const char* path) {
  auto unreadable = [] { refuse(std::string("cannot read the file: ") + std::strerror(errno)); };
  struct stat status;
  if (stat(path, &status)) unreadable();
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(open_private(path), std::fclose);
  if (!file || fstat(fileno(file.get()), &status)) unreadable();
  if (!status.st_size) refuse("the file is empty");
  const size_t size = size_t(std::min<uint64_t>(status.st_size, SIZE_MAX));
  const Memory memory = allocate(size);
  const flat::Bytes content{memory.get(), std::fread(memory.get(), 1, size, file.get())};
  if (std::ferror(file.get())) unreadable();
  Executable executable = read_content(content, content);
  executable.owned.push_back(memory);
  return executable;
}

}  // namespace armconv
