import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Router } from "wouter";
import { queryClient } from "@/api/polling";
import { ROOT_PATH } from "@/api/root";
import { App } from "@/app/App";
import { keepLoginCode } from "@/shared/loginCode";
import "@/styles/index.css";

keepLoginCode();

const root = document.getElementById("root");
if (root) {
  createRoot(root).render(
    <StrictMode>
      <QueryClientProvider client={queryClient}>
        <Router base={ROOT_PATH}>
          <App />
        </Router>
      </QueryClientProvider>
    </StrictMode>,
  );
}
