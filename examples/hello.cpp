// Writes a greeting straight into the other end's memory. Both ends are in this process.
#include <cstdio>
#include <future>
#include <string_view>
#include <verbline/verbline.hpp>

using namespace std::chrono_literals;

int main() try {
  const auto device = verbline::Device::open({.toward = "127.0.0.1"});

  // The server offers some memory to whoever connects, and then has nothing more to do.
  verbline::Region<char> inbox(device, 64, verbline::Access::remote_write);
  verbline::QueuePair server(device);
  verbline::Listener listener(device, "127.0.0.1", 0);
  auto accepted = std::async([&] { listener.next(10s).value().accept(server, inbox.remote()); });

  // The client learns where that memory is, and writes to it.
  verbline::QueuePair client(device);
  const auto target = client.connect("127.0.0.1", listener.port()).as<verbline::RemoteSpan<char>>();
  accepted.get();

  constexpr std::string_view text = "Hello over RDMA";
  const verbline::Region greeting(device, std::span(text));
  client.post(verbline::Write{.from = greeting, .to = target}).or_throw();
  client.sends().wait().or_throw();

  std::printf("%s, on %s\n", inbox.data(), device.name().c_str());
  return inbox.data() == text ? 0 : 1;
} catch (const verbline::Error& error) {
  std::fprintf(stderr, "hello: %s\n", error.what());
  return 1;
}
