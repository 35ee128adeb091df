#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "link/encryption/key_file.hpp"
#include "tools/subcommands.hpp"

namespace verbline::tools {
namespace {

using namespace encryption;

struct KeygenOptions {
  std::string path;
  bool rotate = false;
};

// Removes the unfinished file.
Failure cannot_write(const std::string& path, const std::string& unfinished = {}) {
  const int error = errno;
  if (!unfinished.empty()) unlink(unfinished.c_str());
  return {error, "cannot write {}: {}; choose a folder that you can write to", path,
          std::strerror(error)};
}

bool fill(const Descriptor& file, const std::vector<Secret>& keys) {
  const std::string text = format_keys(keys);
  errno = ENOSPC;
  return write(file.get(), text.data(), text.size()) == std::ssize(text) && fsync(file.get()) == 0;
}

void create(const std::string& path) {
  const std::vector keys{random_key(), random_key()};
  if (path == "-") return fmt::print("{}", format_keys(keys));
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file && errno == EEXIST) {
    throw Failure(EEXIST, "{} exists; give another name, or --rotate to renew its keys", path);
  }
  if (!file) throw cannot_write(path);
  if (!fill(file, keys)) throw cannot_write(path, path);
  fmt::print("Made {}. Copy it to every host, and give it to --key-file.\n", path);
}

// By renaming, so that a running program sees the old file or the new one.
void rotate(const std::string& given) {
  const std::vector<Secret> keys = read_key_file(given);
  if (keys.size() > 3) {
    throw Failure(EINVAL, "{} holds {} keys, and rotating keeps two; remove those that may go",
                  given, keys.size());
  }
  const std::vector<Secret> next = rotated(keys);
  const std::string path = std::filesystem::canonical(given);
  std::string draft = path + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) throw cannot_write(path);
  struct stat old{};
  if (stat(path.c_str(), &old) != 0 || fchown(file.get(), old.st_uid, old.st_gid) != 0 ||
      fchmod(file.get(), old.st_mode & 0777) != 0 || !fill(file, next) ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    throw cannot_write(path, draft);
  }
  fmt::print("{} {}. Copy it to every host, and wait 2 seconds before you rotate again.\n",
             keys.size() == 1 ? "Added the key for the next rotation to" : "Rotated", given);
}

}  // namespace

void declare_keygen(Command program) {
  Command command = program.subcommand("keygen", "Make a key file for encryption, or rotate one");
  const auto options = std::make_shared<KeygenOptions>();
  command.positional("FILE", "The key file, or - for standard output",
                     [options](const std::string& text) { options->path = text; });
  command.flag("--rotate", "Move FILE on to its next key; running programs follow",
               options->rotate);
  command.footer("Example: verbline keygen job.key && verbline run --key-file job.key -- rping -s");
  command.action([options] {
    if (options->path.empty()) {
      return complain(usage_status, "no file is given; try 'verbline keygen job.key'");
    }
    (options->rotate ? rotate : create)(options->path);
    return 0;
  });
}

}  // namespace verbline::tools
