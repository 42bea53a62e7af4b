// A before-and-after viewer: example-viewer MODEL.octavo IMAGE
// Drag to move the divider. Escape or the red button cancels, and Space starts again.
#include <SDL.h>
#include <SDL_image.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <future>
#include <memory>
#include <octavo/octavo.hpp>
#include <string>

namespace {

constexpr int kBarHeight = 28;
constexpr int kFrameMilliseconds = 16;

template <class T>
std::unique_ptr<T, void (*)(T*)> make_owner(T* resource, void (*release)(T*)) {
  if (resource == nullptr) throw std::runtime_error(SDL_GetError());
  return {resource, release};
}

using Surface = std::unique_ptr<SDL_Surface, void (*)(SDL_Surface*)>;
using Texture = std::unique_ptr<SDL_Texture, void (*)(SDL_Texture*)>;

// Wraps the surface's pixels without copying them.
octavo_image to_octavo_image(const SDL_Surface& surface) {
  return {surface.pixels, surface.w, surface.h, OCTAVO_RGBA, OCTAVO_UINT8, surface.pitch, 0};
}

// Runs the model on a background thread, so that the window stays responsive.
class Upscaler {
 public:
  Upscaler(const octavo::Model& model, const char* path)
      : context_(model),
        input_(make_owner(
            SDL_ConvertSurfaceFormat(make_owner(IMG_Load(path), SDL_FreeSurface).get(), SDL_PIXELFORMAT_RGBA32, 0),
            SDL_FreeSurface)),
        size_(model.output_size(input_->w, input_->h)),
        output_(make_owner(SDL_CreateRGBSurfaceWithFormat(0, size_.width, size_.height, 32, SDL_PIXELFORMAT_RGBA32),
                           SDL_FreeSurface)) {
    context_.set_progress([this](float completed_fraction) {
      completed_fraction_ = completed_fraction;
      return !is_cancelled_;
    });
  }
  ~Upscaler() { cancel(); }  // the destructor of future_ then waits for the thread

  void start() {
    if (is_running()) return;
    is_cancelled_ = false;
    future_ = std::async(std::launch::async, [this] {
      const Uint32 start_ticks = SDL_GetTicks();
      context_.run(to_octavo_image(*input_), to_octavo_image(*output_));
      return SDL_GetTicks() - start_ticks;
    });
  }
  void cancel() { is_cancelled_ = true; }
  bool is_running() const { return future_.valid(); }
  bool is_result_ready() const {
    return is_running() && future_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  // The milliseconds that the run took. Throws if it failed or was cancelled.
  Uint32 get_elapsed_milliseconds() { return future_.get(); }

  float completed_fraction() const { return completed_fraction_; }
  SDL_Surface* input() const { return input_.get(); }
  SDL_Surface* output() const { return output_.get(); }

 private:
  octavo::Context context_;
  Surface input_;
  octavo::ImageSize size_;
  Surface output_;
  std::atomic<float> completed_fraction_{0};
  std::atomic<bool> is_cancelled_{false};
  std::future<Uint32> future_;  // declared last, so that the thread ends before the members it uses are destroyed
};

class Window {
 public:
  explicit Window(Upscaler& upscaler)
      : upscaler_(upscaler),
        area_(compute_image_area(*upscaler.output())),
        window_(make_owner(SDL_CreateWindow("Octavo", SDL_WINDOWPOS_CENTERED, SDL_WINDOWPOS_CENTERED, area_.w,
                                            area_.h + kBarHeight, SDL_WINDOW_RESIZABLE),
                           SDL_DestroyWindow)),
        renderer_(make_owner(SDL_CreateRenderer(window_.get(), -1, 0), SDL_DestroyRenderer)),
        input_(make_texture(upscaler.input())),
        divider_x_(area_.w / 2) {
    SDL_RenderSetLogicalSize(renderer_.get(), area_.w, area_.h + kBarHeight);
  }

  void run_event_loop() {
    start_upscaling();
    while (true) {
      draw_frame();
      SDL_Event event;
      int has_event = upscaler_.is_running() ? SDL_WaitEventTimeout(&event, kFrameMilliseconds) : SDL_WaitEvent(&event);
      for (; has_event != 0; has_event = SDL_PollEvent(&event)) {
        if (event.type == SDL_QUIT) return;
        handle_event(event);
      }
      if (upscaler_.is_result_ready()) show_result();
    }
  }

 private:
  static SDL_Rect compute_image_area(const SDL_Surface& image) {
    const double zoom = std::min({1.0, 1200.0 / image.w, 700.0 / image.h});
    return {0, 0, std::max(1, static_cast<int>(image.w * zoom)), std::max(1, static_cast<int>(image.h * zoom))};
  }

  Texture make_texture(SDL_Surface* surface) const {
    return make_owner(SDL_CreateTextureFromSurface(renderer_.get(), surface), SDL_DestroyTexture);
  }

  SDL_Rect get_cancel_button_rect() const { return {area_.w - kBarHeight, area_.h, kBarHeight, kBarHeight}; }

  void set_status(const std::string& status) {
    SDL_SetWindowTitle(window_.get(), ("Octavo: " + status).c_str());
    std::puts(status.c_str());
    std::fflush(stdout);
  }

  void start_upscaling() {
    upscaler_.start();
    set_status("upscaling");
  }

  void show_result() {
    try {
      const Uint32 milliseconds = upscaler_.get_elapsed_milliseconds();
      output_ = make_texture(upscaler_.output());
      set_status("done in " + std::to_string(milliseconds) + " ms");
    } catch (const std::exception& error) {
      set_status(error.what());
    }
  }

  void handle_event(const SDL_Event& event) {
    if (event.type == SDL_KEYDOWN && event.key.keysym.sym == SDLK_ESCAPE) upscaler_.cancel();
    if (event.type == SDL_KEYDOWN && event.key.keysym.sym == SDLK_SPACE) start_upscaling();
    if (event.type == SDL_MOUSEMOTION && event.motion.state != 0) divider_x_ = std::clamp(event.motion.x, 0, area_.w);
    if (event.type == SDL_MOUSEBUTTONDOWN) {
      const SDL_Point point{event.button.x, event.button.y};
      const SDL_Rect button = get_cancel_button_rect();
      if (SDL_PointInRect(&point, &button)) upscaler_.cancel();
    }
  }

  void fill_rectangle(const SDL_Rect& rectangle, SDL_Color color) const {
    SDL_SetRenderDrawColor(renderer_.get(), color.r, color.g, color.b, SDL_ALPHA_OPAQUE);
    SDL_RenderFillRect(renderer_.get(), &rectangle);
  }

  void draw_frame() const {
    constexpr SDL_Color kBackground{32, 34, 38, 255};
    constexpr SDL_Color kWhite{255, 255, 255, 255};
    SDL_Renderer* renderer = renderer_.get();
    SDL_SetRenderDrawColor(renderer, kBackground.r, kBackground.g, kBackground.b, SDL_ALPHA_OPAQUE);
    SDL_RenderClear(renderer);
    SDL_RenderCopy(renderer, input_.get(), nullptr, &area_);
    if (output_ && divider_x_ < area_.w) {
      const SDL_Rect output_area{divider_x_, 0, area_.w - divider_x_, area_.h};
      fill_rectangle(output_area, kBackground);
      SDL_RenderSetClipRect(renderer, &output_area);
      SDL_RenderCopy(renderer, output_.get(), nullptr, &area_);
      SDL_RenderSetClipRect(renderer, nullptr);
      fill_rectangle({divider_x_ - 1, 0, 2, area_.h}, kWhite);
    }
    const SDL_Rect button = get_cancel_button_rect();
    const int progress_width = static_cast<int>(upscaler_.completed_fraction() * static_cast<float>(button.x - 16));
    fill_rectangle({8, area_.h + 10, progress_width, kBarHeight - 20}, {80, 160, 255, 255});
    fill_rectangle(button, upscaler_.is_running() ? SDL_Color{210, 60, 60, 255} : SDL_Color{70, 72, 78, 255});
    fill_rectangle({button.x + 9, button.y + 9, button.w - 18, button.h - 18}, kWhite);
    SDL_RenderPresent(renderer);
  }

  Upscaler& upscaler_;
  SDL_Rect area_;
  std::unique_ptr<SDL_Window, void (*)(SDL_Window*)> window_;
  std::unique_ptr<SDL_Renderer, void (*)(SDL_Renderer*)> renderer_;
  Texture input_;
  Texture output_{nullptr, SDL_DestroyTexture};
  int divider_x_;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::runtime_error("usage: example-viewer MODEL.octavo IMAGE");
    if (SDL_Init(SDL_INIT_VIDEO) != 0) throw std::runtime_error(SDL_GetError());
    SDL_SetHint(SDL_HINT_RENDER_SCALE_QUALITY, "linear");
    SDL_SetHint(SDL_HINT_MOUSE_FOCUS_CLICKTHROUGH, "1");
    Upscaler upscaler(octavo::Model::from_file(argv[1]), argv[2]);
    Window(upscaler).run_event_loop();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  SDL_Quit();
  return 0;
}
