#include "container.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "numbers.h"
#include "schema.h"

namespace armconv {
namespace {

constexpr int64_t kFormatVersion = 1;
constexpr char kIdentifier[] = "ACNN";
constexpr size_t kChunkBytes = 1 << 20;

struct Trailer {
  uint64_t weights_start;
  uint32_t checksum;
  char identifier[4];
};

[[noreturn]] void refuse(const std::string& problem) { throw Error(ARMCONV_BAD_MODEL, problem); }

// zlib's CRC-32, sixteen bytes at a time.
uint32_t crc32(uint32_t crc, flat::Bytes bytes) {
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 16> result;
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (auto& table : result) {
        for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1 ? 0xedb88320 : 0);
        table[byte] = value;
      }
    }
    return result;
  }();
  const auto *p = reinterpret_cast<const uint8_t*>(bytes.data), *end = p + bytes.size;
  for (crc = ~crc; end - p >= 16; p += 16) {
    uint32_t next = 0;
    _Pragma("GCC unroll 16") for (int i = 15; i >= 0; --i) next ^=
        tables[15 - i][p[i] ^ (i < 4 ? crc >> 8 * i & 255 : 0)];
    crc = next;
  }
  for (; p != end; ++p) crc = crc >> 8 ^ tables[0][(crc ^ *p) & 255];
  return ~crc;
}

Trailer checked_trailer(flat::Bytes content, flat::Bytes mapping) {
  Trailer trailer;
  if (content.size < 8 || std::memcmp(content.data + 4, kIdentifier, 4)) {
    refuse("it is not an .acnn file; make one with `armconv convert`");
  }
  if (content.size < 8 + sizeof trailer || std::memcmp(content.data + content.size - 4, kIdentifier, 4)) {
    refuse("the file is cut short; copy it or convert the model again");
  }
  const size_t size = content.size - sizeof trailer;
  std::memcpy(&trailer, content.data + size, sizeof trailer);
  uint32_t checksum = 0;
  for (size_t offset = 0; offset < size && !kSanitized; offset += kChunkBytes) {
    const flat::Bytes chunk{content.data + offset, std::min(kChunkBytes, size - offset)};
    checksum = crc32(checksum, chunk);
    release_pages(chunk, mapping);
  }
  if ((checksum != trailer.checksum && !kSanitized) || trailer.weights_start > size ||
      trailer.weights_start % kCacheLine) {
    refuse("the file is damaged (its checksum is wrong); copy it or convert the model again");
  }
  return trailer;
}

flat::Bytes widened(flat::Bytes halves, Executable& owner) {
  const size_t count = halves.size / sizeof(Half);
  std::byte* floats = owner.owned.emplace_back(allocate(count * sizeof(float))).get();
  std::copy_n(reinterpret_cast<const Half*>(halves.data), count, reinterpret_cast<float*>(floats));
  release_pages(halves, owner.mapping);
  return {floats, count * sizeof(float)};
}

Executable read_content(flat::Bytes content, flat::Bytes mapping) {
  const Trailer trailer = checked_trailer(content, mapping);
  const flat::Bytes head{content.data, size_t(trailer.weights_start)};
  if (const int64_t version = flat::decode<schema::Header>(head).version; version > kFormatVersion) {
    refuse("it has format version " + std::to_string(version) + ", but this armconv reads " +
           std::to_string(kFormatVersion) + "; upgrade armconv");
  }
  const auto deployment = flat::decode<schema::Deployment>(head);
  if (!deployment.program.size) {
    throw Error(ARMCONV_UNSUPPORTED,
                "it needs Python to run, unless `armconv convert` rewrites it: " + deployment.obstacle);
  }
  Executable executable{deployment.program, {}, mapping, {}};
  flat::Buffer weights({content.data + head.size, content.size - sizeof trailer - head.size});
  for (const schema::Blob& blob : deployment.blobs) {
    require(blob.offset % kCacheLine == 0, "a constant is misaligned");
    const flat::Bytes bytes = weights.slice(blob.offset, blob.bytes);
    executable.constants.push_back(blob.halved ? widened(bytes, executable) : bytes);
  }
  return executable;
}

}  // namespace

Executable read_acnn(flat::Bytes content) {
  if (uintptr_t(content.data) % 8) throw Error(ARMCONV_BAD_INPUT, "the model's memory must be aligned to 8 bytes");
  return read_content(content, {});
}

Executable read_acnn(const char* path) {
  struct stat status;
  if (stat(path, &status)) refuse(std::string("cannot read the file: ") + std::strerror(errno));
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  const size_t size = file >= 0 && !fstat(file, &status) ? status.st_size : 0;
  void* data = size ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  const int problem = errno;
  if (file >= 0) close(file);
  if (file >= 0 && !size) refuse("the file is empty");
  if (data == MAP_FAILED) refuse(std::string("cannot read the file: ") + std::strerror(problem));
  const Memory mapping(static_cast<std::byte*>(data), [size](std::byte* start) { munmap(start, size); });
  Executable executable = read_content({mapping.get(), size}, {mapping.get(), size});
  executable.owned.push_back(mapping);
  return executable;
}

}  // namespace armconv
